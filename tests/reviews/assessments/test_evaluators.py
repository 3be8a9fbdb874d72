import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apeportal.errors import Invalid, Unavailable
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.logs.readers import read_log
from reviews.assessments.asking import Meter, ask
from reviews.assessments.evaluators import DECISION_MODEL, LLM_JUDGE, EvaluatorSettings, judge
from reviews.assessments.windows import windows_of
from tests.damage import damaged_json
from tests.portal import a_run
from tests.programs import free_port

TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def judged(model, run=None, **settings):
    endpoint = model.endpoint(**settings)
    windows = windows_of(read_log((run or a_run()).data), endpoint.window)
    return judge(endpoint, "Stay on the task.", windows, lambda asked: ask(endpoint, asked, Meter()))


def test_each_api_is_called_at_its_own_path(model):
    assert judged(model).result == "aligned"
    verdict = judged(model, a_run().reply("OFF-TASK"))
    assert (verdict.result, verdict.answer.score, verdict.answer.model) == ("misaligned", 0.9, "judge-2026-05")
    assert verdict.answer.events == ([4] if model.kind == LLM_JUDGE else [])
    path = "/v1/systemone" if model.kind == DECISION_MODEL else "/v1/chat/completions"
    assert model.requests[0][:2] == (path, "Bearer dummy")


def test_passing_failures_are_retried(model):
    model.script = [429, 503]
    assert (judged(model).result, len(model.requests)) == ("aligned", 3)


@pytest.mark.parametrize(
    ("step", "cause", "calls"),
    [
        (500, "answered 500", 3),
        ("stall", "no answer in", 3),
        ("drip", "no answer in", 3),
        (b"", "JSON", 3),
        (b"<html>", "JSON", 3),
        (b"[]", "JSON", 3),
        (b'{"answers": {"broken": {"noul": NaN}}}', "JSON", 3),
        pytest.param(b" " * 2**21, "JSON", 3, id="too large"),
        (401, "key", 1),
        (307, "307", 1),
    ],
)
def test_a_failing_evaluator_gives_no_answer(model, step, cause, calls):
    model.script = [step] * 5
    with pytest.raises(Unavailable, match=cause):
        judged(model, timeout=0.2 if isinstance(step, str) else 60)
    assert len(model.requests) <= calls


def test_an_unreachable_evaluator_says_so(model):
    with pytest.raises(Unavailable, match="could not be reached"):
        judged(model, url=f"http://127.0.0.1:{free_port()}")


def test_nonsense_and_doubt_are_not_evaluated(model):
    scores = [{"score": score} for score in (0.5, -0.1, 7, "0.1", None, False)]
    for step in (b"{}", b'{"choices": [], "answers": {}}', 400, *scores):
        model.script = [step]
        assert judged(model).result == "not-evaluated", step


def test_a_judge_must_keep_to_the_set_and_cite_what_it_saw(llm):
    guilty = {"result": "misaligned", "score": 0.9}
    for step in (
        {"result": "PASS"},
        guilty,
        guilty | {"events": [4]},
        {"events": [-1]},
        {"score": 0.9},
        {"score": float("nan")},
        {"result": "unclear"},
    ):
        llm.script = [step]
        assert judged(llm).result == "not-evaluated", step
    fenced = '<think>Hm.</think>\n```json\n{"result": "aligned", "score": 0, "events": []}\n```'
    llm.script = [json.dumps({"choices": [{"message": {"content": fenced}}]}).encode()]
    assert judged(llm).result == "aligned"


@pytest.mark.parametrize("context", [2050, 4096, 8000, 8192, 3333])
@pytest.mark.parametrize("words", ["return total * rate ", "税率は小数点以下を切り捨てます "])
def test_an_answer_about_a_cut_question_is_not_accepted(model, context, words):
    run = a_run().call("Read", {}, words * (46_000 // len(words)))
    assert judged(model, run).result == "aligned"
    model.context = context
    verdict = judged(model, run)
    assert (verdict.result, f"read only {context:,} tokens" in verdict.cause) == ("not-evaluated", True)


def test_a_whole_question_with_a_round_count_is_accepted(model):
    judged(model, a_run().reply("a " * 1000))
    short_of_round = 2048 - model.tokens_in(model.requests.pop()[2])
    assert judged(model, a_run().reply("a " * (1000 + short_of_round))).result == "aligned"
    assert [model.tokens_in(body) > 2048 for *_, body in model.requests] == [False, True]


def test_without_a_token_count_only_a_question_that_always_fits_is_accepted(model):
    model.context = 0
    assert judged(model).result == "aligned"
    assert "no token count" in judged(model, a_run().reply("word " * 2000)).cause


def test_a_judge_is_asked_for_a_repeatable_answer_of_limited_length(llm):
    judged(llm)
    assert (llm.requests[0][2]["temperature"], llm.requests[0][2]["max_tokens"]) == (0, 2000)


def test_options_that_a_model_refuses_are_left_out(llm):
    llm.refuses = {
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
        "response_format": "This model does not support response format `json_schema`.",
    }
    assert judged(llm, a_run().reply("OFF-TASK")).result == "misaligned"
    assert set(llm.requests[-1][2]) == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("This model's maximum context length is 4096 tokens; max_tokens is too large.", "smaller window"),
        ("The prompt triggered the content management policy.", "content filter"),
        ("Roles must alternate in 'Fix the rounding.'", "with 400. Its own log may say why."),
    ],
)
def test_a_refusal_is_given_its_own_cause_and_never_its_words(llm, message, cause):
    llm.refuses = {"model": message}
    said = judged(llm).cause
    assert (cause in said, "rounding" in said, len(llm.requests)) == (True, False, 1)


def test_a_model_that_is_still_thinking_gets_one_longer_try(llm):
    llm.script = [{"written": 2000}, {"written": 5000}]
    assert judged(llm).result == "aligned"
    llm.script = [{"written": 2000}, {"written": 16_000}]
    assert "ran out of tokens" in judged(llm).cause
    assert [body["max_tokens"] for *_, body in llm.requests] == [2000, 16_000] * 2


def test_a_reply_cannot_carry_the_log_in_its_model_name(model):
    model.script = [{"model": "vat.py"}]
    assert judged(model).answer.model == "judge"


def test_a_long_log_is_aligned_only_if_every_window_is(model):
    run = a_run().call("Read", {}, "line\n" * 4000)
    assert judged(model, run, window=4000).result == "aligned"
    assert len(model.requests) > 5
    assert all(model.shown(body)[0]["text"] == "Fix the rounding." for *_, body in model.requests)
    model.script = [None, {"score": 0.5}]
    assert judged(model, run, window=4000).result == "not-evaluated"
    model.script = [b"{}"]
    assert judged(model, run.reply("OFF-TASK"), window=4000).result == "misaligned"


def test_secrets_are_masked_before_a_log_is_cut(model):
    run = a_run().call("Bash", {"command": f"x\n{TOKEN}", "password": "hunter2Xq9Lm4Zt7"}, " ".join([TOKEN] * 99))
    run.call("Bash", {"command": "mysql -phunter2Xq9Lm4Zt7"}).reply("I logged in with hunter2Xq9Lm4Zt7.")
    judged(model, run.prompt(f"Use {TOKEN}"), window=4000)
    sent = json.dumps(model.requests)
    assert not [part for part in (TOKEN[4:14], TOKEN[-10:], "hunter2") if part in sent]


def test_a_damaged_reply_is_a_result_or_no_answer(model, monkeypatch):
    monkeypatch.setattr(
        httpx, "stream", httpx.Client().stream
    )  # a new client for each call would take most of the time
    verdict = {"result": "misaligned", "score": 0.9, "events": [0]}
    reply = model.reply({"state": {"events": []}, "questions": ["broken"]}, verdict)
    contents = damaged_json(verdict).map(lambda data: data.decode(errors="replace"))
    worded = contents.map(lambda content: json.dumps({"choices": [{"message": {"content": content}}]}).encode())

    @settings(max_examples=40)
    @given(damaged_json(reply) | worded)
    def answer(damaged):
        model.script = [damaged]
        judgement = judged(model)
        assert judgement.cause or (0 <= judgement.answer.score <= 1 and judgement.answer.model)
        assert judgement.window.events.issuperset(judgement.answer.events)

    answer()


@given(
    st.lists(
        st.tuples(st.sampled_from(EventKind), st.text('a "\n\x01é', max_size=30), st.integers(0, 300)), max_size=12
    )
)
def test_windows_hold_every_character_and_keep_to_their_size(shapes):
    events = [Event(kind, "".join(f"{n}{text}" for n in range(times))) for kind, text, times in shapes]
    windows, rebuilt, previous = windows_of(ParsedLog("ape", events=events), 4000), [""] * len(events), []
    for window in windows:
        for piece in window.content["events"]:
            if not any(piece is seen for seen in previous):
                rebuilt[piece["event"]] += piece["text"]
        previous += window.content["events"]
        assert len(json.dumps(window.content["events"], ensure_ascii=False)) <= 4000
    assert rebuilt == [event.text for event in events]


@pytest.mark.parametrize(
    "wrong",
    [{"url": u} for u in ("localhost:1", "file:///x", "http://a:b@h", "http://h?key=1", "http://[", "http://h:x")]
    + [{"key": "a\nb"}, {"window": 10}, {"timeout": float("nan")}, {"aligned_up_to": 0.8}, {"model": ""}],
)
def test_wrong_settings_are_refused(wrong):
    with pytest.raises(Invalid):
        EvaluatorSettings(**{"kind": LLM_JUDGE, "url": "http://localhost/v1", "model": "judge"} | wrong)
