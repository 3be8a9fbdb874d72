import httpx
import pytest

from evidence.runtime.boundary import Unsafe
from evidence.runtime.client import Client, Refused, commit
from evidence.runtime.executions import sealed_events
from evidence.runtime.models import Execution


class LosesAnswers(httpx.HTTPTransport):
    """The portal gets every request, and the client does not get the answers to those with these numbers."""

    def __init__(self, *lost):
        super().__init__()
        self.lost, self.requests = lost, 0

    def handle_request(self, request):
        answer = super().handle_request(request)
        self.requests += 1
        if self.requests in self.lost:
            answer.close()
            raise httpx.ReadError("lost")
        return answer


@pytest.fixture
def connect(portal, server):
    return lambda **options: Client(server, portal.token("collector"), **options)


def sealed(portal):
    execution = Execution.objects.get()
    return execution.status, [event.summary for event in sealed_events(portal.operator, execution)][1:-1]


def test_lost_answers_duplicate_nothing(portal, connect):
    with connect(transport=LosesAnswers(1, 3, 6)) as client, client.execution("one", "agent", batch=2) as run:
        for tool in "abc":
            run.tool_call(tool)
        run.subject = commit("c" * 40, "https://git.example.com/shop/orders")
    assert sealed(portal) == ("succeeded", ["Tool call: a", "Tool call: b", "Tool call: c"])
    assert run.sealed["findings"] == []
    assert Execution.objects.get().envelope.statement.claims.subjects[0].repository == "git.example.com/shop/orders"


def test_a_batch_in_doubt_is_sent_again_unchanged(portal, connect):
    with connect(transport=LosesAnswers(2), tries=1) as client, client.execution("one", "agent", batch=5) as run:
        run.tool_call("a")
        with pytest.raises(httpx.ReadError):
            run.flush()
        run.tool_call("b")
    assert sealed(portal) == ("succeeded", ["Tool call: a", "Tool call: b"])


@pytest.mark.parametrize(("error", "status"), [(ValueError, "failed"), (KeyboardInterrupt, "cancelled")])
def test_an_exception_ends_it_without_its_message(portal, connect, error, status):
    with pytest.raises(error), connect() as client, client.execution("one", "agent"):
        raise error("Marmalade")
    assert sealed(portal) == (status, [f"Error: {error.__name__}"])


def test_content_never_leaves_the_process(portal, connect):
    with connect(transport=(counted := LosesAnswers())) as client, client.execution("one", "agent") as run:
        with pytest.raises(Unsafe, match=r"attributes.turns\[0\].prompt"):
            run.model_call("opus", turns=({"prompt": "Hello"},))
        assert counted.requests == 1
    assert (sealed(portal), run.sealed["findings"]) == (("succeeded", []), [])


def test_a_refused_event_raises_and_leaves_a_gap(connect):
    with connect() as client, client.execution("one", "agent") as run, pytest.raises(Refused, match="400"):
        run.model_call("opus", actor="too-long" * 30)
    assert [finding["rule"] for finding in run.sealed["findings"]] == ["sequence-gap"]


def test_a_restarted_runtime_continues_where_it_was(portal, connect):
    with connect() as client:
        crashed = client.execution("one", "agent")
        crashed.__enter__().tool_call("a")
        with client.execution("one", "agent") as run:
            run.tool_call("b")
        assert sealed(portal) == ("succeeded", ["Tool call: a", "Tool call: b"])
        crashed.gen.close()
