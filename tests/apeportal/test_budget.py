import os
import signal
import time

import pytest

from apeportal.core import budget
from apeportal.errors import Invalid


def behave(data):
    """Runs in a helper."""
    while data == b"spin":
        pass
    if data == b"grow":
        return len(bytearray(2 * budget.BASE_MEMORY))
    if data == b"sleep":
        time.sleep(0.5)
    if data == b"killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if data == b"refuse":
        raise Invalid("Not this one.")
    if data == b"crash":
        raise KeyError(data.decode() + " of Ann Smith")
    return os.getpid()


@pytest.fixture(autouse=True)
def short_budget(monkeypatch):
    monkeypatch.setattr(budget, "BASE_SECONDS", 0.2)


def test_each_call_of_a_batch_fails_alone_and_for_its_own_cause():
    inputs = [b"fine", b"spin", b"grow", b"killed", b"refuse", b"fine"]
    outcomes = budget.run_each(behave, [budget.Call((data,), len(data)) for data in inputs])
    assert list(map(type, outcomes)) == [int, budget.OverBudget, budget.OverBudget, budget.Interrupted, Invalid, int]
    assert "processor time" in str(outcomes[1])
    assert "512 MB of memory" in str(outcomes[2])


def test_time_spent_waiting_is_not_counted():
    assert budget.run(behave, b"sleep") != os.getpid()


def test_the_budget_grows_with_the_input():
    (outcome,) = budget.run_each(behave, [budget.Call((b"grow",), 100 * budget.MB)])
    assert outcome == 2 * budget.BASE_MEMORY


def test_a_crash_comes_back_without_its_message():
    with pytest.raises(budget.Crashed, match="KeyError") as raised:
        budget.run(behave, b"crash")
    assert "Ann Smith" not in f"{raised.value} {raised.value.args}"
    assert "crash of Ann" not in "".join(raised.value.__notes__)


def test_a_helper_is_used_again_until_it_falls_idle(monkeypatch):
    assert budget.run(behave, b"fine") == budget.run(behave, b"fine")
    monkeypatch.setattr(budget, "_idle", [])
    monkeypatch.setattr(budget, "IDLE_SECONDS", 2)
    first = budget.run(behave, b"fine")
    assert budget._idle[0].process.wait(30) == 0
    assert budget.run(behave, b"fine") != first
