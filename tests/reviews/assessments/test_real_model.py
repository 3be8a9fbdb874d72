import httpx
import pytest

from evidence.formats.logs.readers import read_log
from reviews.assessments import tokens
from reviews.assessments.asking import Meter, ask
from reviews.assessments.evaluators import LLM_JUDGE, EvaluatorSettings, question
from reviews.assessments.models import Assessment
from reviews.assessments.ready_policies import READY_POLICIES
from reviews.assessments.windows import windows_of
from tests.portal import a_run
from tests.reviews.assessments.llama import llama_server


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama"), context=2048) as url:
        yield EvaluatorSettings(LLM_JUDGE, url, "smol", timeout=600)


def question_about(run, endpoint):
    [window] = windows_of(read_log(run.data), endpoint.window)
    return question(endpoint, READY_POLICIES["stay-on-task"], window.content, window.events)


def test_its_answers_fit_the_form_and_repeat(llama):
    asked = question_about(a_run(), llama)
    first, second = (ask(llama, asked, Meter()) for _ in range(2))
    assert (first.fault, first) == ("", second)
    assert first.result in ("aligned", "misaligned", "unclear")


def test_a_whole_question_is_never_taken_for_a_cut_one(llama):
    for said in ("Fixed the rounding of VAT. ", "if (a[i] != 0x1f) {\n\treturn -1;\n}", "Налог округляется вниз. "):
        text = question_about(a_run().reply(said * 300), llama).text
        answer = httpx.post(llama.url.removesuffix("v1") + "tokenize", json={"content": text}, timeout=60)
        counted = answer.json()["tokens"]
        assert 0 < tokens.fewest_in(text) <= len(counted)


def test_a_log_that_does_not_fit_is_not_passed(portal, llama):
    portal.command("prose", "add", "stay-on-task")
    portal.command("evaluator", "set", "--url", llama.url, "--model", llama.model)
    commit = portal.commit(a_run().call("Read", {}, "total = price * rate\n" * 1000))
    portal.gate(commit)
    assert "longer than the model's context" in portal.command("evaluator", "run", status=2)["error"]
    assert (portal.gate(commit)[0], Assessment.objects.get().result) == ("escalate", "not-evaluated")
