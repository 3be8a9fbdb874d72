import base64
import contextlib
import io
import json

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from apeportal import cli
from apeportal.errors import Invalid
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.receipts.entries import Delegation, Link, Step, read_delegation
from evidence.formats.receipts.recording import Recorder, sign_entry, sign_resources
from evidence.formats.receipts.verifying import Verdict, judge_attested, read_chain, verify_chain
from evidence.formats.statements import APE, Resource, statement
from evidence.formats.values import sha256
from tests.damage import damaged_bytes, damaged_json, damaged_value

KEY, METER, STRANGER = (PrivateKey.generate() for _ in range(3))
RESULT = b"three topics"
ASKED = Delegation.of(b"task", safety_checks=["moderation"], resources={"tokens": 1000}).answered(RESULT)
steps = st.lists(st.binary(max_size=8), min_size=1, max_size=6)


def recorded(outputs=(b"a", b"b"), checks=(("moderation", True),), used=1000, asked=ASKED, result=RESULT):
    recorder = Recorder(KEY, asked.task, asked.nonce)
    for output in outputs:
        recorder.step("read", b"document", output)
    for name, passed in checks:
        recorder.safety_check(name, result, passed=passed)
    if used is not None:
        recorder.resources({"tokens": used})
    return recorder.finish(result).splitlines()


def judged(lines, **changes):
    return verify_chain(b"\n".join(lines), [KEY.public, METER.public], msgspec.structs.replace(ASKED, **changes))


def payload_of(line):
    return json.loads(dsse.parse_envelope(line).payload)


def assert_inconsistent(judgement, cause=""):
    assert judgement.verdict == Verdict.INCONSISTENT
    assert cause in judgement.reason


@given(steps)
def test_an_honest_chain_is_attested(outputs):
    judgement = judged(recorded(outputs, used=1100))
    assert (judgement.verdict, judgement.safety_checks, judgement.drift) == (Verdict.ATTESTED, ["moderation"], 0.1)


@given(steps, st.data())
def test_any_dropped_entries_are_caught(outputs, data):
    lines = recorded(outputs)
    dropped = data.draw(st.sets(st.sampled_from(range(len(lines))), min_size=1))
    only_the_end = dropped == set(range(min(dropped), len(lines)))
    verdict = judged([line for at, line in enumerate(lines) if at not in dropped]).verdict
    assert verdict == (Verdict.NONE if only_the_end else Verdict.INCONSISTENT)


@given(steps, st.data())
def test_any_added_step_is_caught_even_if_well_signed_and_linked(outputs, data):
    lines = recorded(outputs)
    at = data.draw(st.integers(0, len(lines)))
    previous = dsse.parse_envelope(lines[at - 1]).statement_digest if at else ASKED.assignment
    link = Link(ASKED.task, ASKED.nonce, at, previous)
    fitted = sign_entry(Step, link, KEY, name="extra", input_digest=sha256(b""), output_digest=sha256(b""))
    lines.insert(at, data.draw(st.just(fitted) | st.sampled_from([*lines, b"{}"])))
    assert_inconsistent(judged(lines))


@given(steps, st.data())
def test_any_reordering_is_caught(outputs, data):
    lines = recorded(outputs)
    order = data.draw(st.permutations(range(len(lines))))
    assume(order != sorted(order))
    assert_inconsistent(judged([lines[at] for at in order]))


@given(steps, st.data())
def test_any_altered_byte_is_caught(outputs, data):
    lines = recorded(outputs)
    at = data.draw(st.integers(0, len(lines) - 1))
    payload = bytearray(dsse.parse_envelope(lines[at]).payload)
    payload[data.draw(st.integers(0, len(payload) - 1))] ^= data.draw(st.integers(1, 255))
    lines[at] = json.dumps(json.loads(lines[at]) | {"payload": base64.b64encode(payload).decode()}).encode()
    assert_inconsistent(judged(lines), f"Entry {at} ")


@given(steps, st.data())
def test_a_step_altered_and_signed_again_is_caught(outputs, data):
    lines = recorded(outputs)
    at = data.draw(st.integers(0, len(outputs) - 1))
    payload = payload_of(lines[at])
    payload["predicate"]["outputDigest"] = sha256(b"a better answer")
    lines[at] = dsse.sign(payload, KEY)
    assert_inconsistent(judged(lines), f"Entry {at + 1} does not follow")


@given(st.binary().filter(RESULT.__ne__))
def test_a_swapped_result_is_caught(other):
    assert_inconsistent(judged(recorded(), result=sha256(other)), "result")
    assert_inconsistent(judged(recorded(result=other)), "result")


@given(st.binary().filter(b"task".__ne__), st.text("abcdef0123456789", min_size=1, max_size=20))
def test_a_chain_reused_for_another_task_or_request_is_caught(task, nonce):
    lines = recorded()
    assert_inconsistent(judged(lines, task=sha256(task)), "another task")
    assert_inconsistent(judged(lines, nonce=nonce), "another nonce")
    other = msgspec.structs.replace(ASKED, nonce=nonce)
    assert_inconsistent(judged([*lines[:-1], recorded(asked=other)[-1]], nonce=nonce), "another task or nonce")


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), max_size=5), st.sets(st.sampled_from("abc")))
def test_a_skipped_or_failed_safety_check_is_caught(checks, required):
    sound = all(passed for _, passed in checks) and required <= {name for name, _ in checks}
    verdict = judged(recorded(checks=checks), safety_checks=sorted(required)).verdict
    assert verdict == (Verdict.ATTESTED if sound else Verdict.INCONSISTENT)


@given(st.integers(0, 100), st.sampled_from([-1, 1]), st.integers(-3, 3))
def test_resource_drift_is_caught_in_either_direction(percent, direction, beyond):
    used = 1000 + direction * (10 * percent + beyond)
    assume(used >= 0)
    verdict = judged(recorded(used=used), tolerance=percent / 100).verdict
    assert verdict == (Verdict.ATTESTED if abs(used - 1000) <= 10 * percent else Verdict.INCONSISTENT)


LINES = recorded()


@given(damaged_bytes(b"\n".join(LINES)) | damaged_json(list(map(json.loads, LINES))), damaged_value(ASKED.as_json()))
@settings(max_examples=100)
def test_a_damaged_chain_and_delegation_get_a_verdict_with_a_reason(chain, delegation):
    assert judged([chain]).reason
    assert judge_attested(read_chain(b"\n".join(LINES), [KEY.public]), read_delegation(delegation)).reason


@given(st.integers(0, len(LINES) - 2), st.data())
@settings(max_examples=100)
def test_a_damaged_entry_is_not_attested_even_if_it_is_signed(place, data):
    payload = data.draw(damaged_value(before := payload_of(LINES[place])))
    assume(payload != before)
    assert not judged([*LINES[:place], dsse.sign(payload, KEY), *LINES[place + 1 :]]).verified


def test_expected_resources_need_a_receipt():
    assert_inconsistent(judged(recorded(used=None)), "No resource receipt")


def test_named_keys_must_sign_their_parts():
    recorder = Recorder(KEY, ASKED.task, ASKED.nonce)
    recorder.step("read", b"", b"")
    recorder.safety_check("moderation", RESULT, passed=True)
    recorder.add(sign_resources(recorder.next_link, {"tokens": 1000}, METER))
    metered, meter = recorder.finish(RESULT).splitlines(), METER.public.fingerprint
    assert judged(metered, meter_key=meter, subagent_key=KEY.public.fingerprint).verdict == Verdict.ATTESTED
    assert_inconsistent(judged(recorded(), meter_key=meter), "meter")
    assert_inconsistent(judged(metered, subagent_key=meter), "named for this subagent")
    assert_inconsistent(judged([*metered[:-1], dsse.sign(payload_of(metered[-1]), METER)]), "No one key")
    assert_inconsistent(judged([dsse.sign(payload_of(line), STRANGER) for line in metered]), "trusted")


def test_absence():
    assert judged([]).verdict == judged(recorded(outputs=())).verdict == Verdict.NONE
    assert judged([], observable=True).verdict == Verdict.OBSERVABLE
    assert_inconsistent(judged(recorded(used=1), observable=True), "drift")


def test_each_entry_is_signed_as_it_happens_and_holds_no_content():
    written = []
    recorder = Recorder(KEY, ASKED.task, ASKED.nonce, written.append)
    recorder.step("read", b"Marmalade", b"Marmalade")
    assert payload_of(*written)["predicate"]["inputDigest"] == sha256(b"Marmalade")
    assert "Marmalade" not in str(payload_of(*written))
    with pytest.raises(Invalid, match="used"):
        recorder.resources({"tokens": float("nan")})
    recorder.finish(RESULT)
    with pytest.raises(Invalid, match="finished"):
        recorder.step("read", b"", b"")


class TestCommand:
    @pytest.fixture(autouse=True)
    def files(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        predicate = {"custom": {"delegations": [ASKED.as_json()]}}
        for name, data in {
            "chain": b"\n".join(recorded()),
            "saved": b"\xef\xbb\xbf" + b"\r\n\r\n".join(recorded()) + b"\r\n",
            "listed": b"[%b]" % b",\n".join(recorded()),
            "cut": b"\n".join(recorded()[1:]),
            "drifted": b"\n".join(recorded(used=10)),
            "result": RESULT,
            "subagent.pub": KEY.public.pem.encode(),
            "orchestrator.pub": STRANGER.public.pem.encode(),
            "evidence": dsse.sign(statement(APE, [Resource("", {"gitCommit": "a" * 40})], predicate), STRANGER),
        }.items():
            (tmp_path / name).write_bytes(data)

    @pytest.mark.parametrize(
        ("words", "status", "verdict"),
        [
            ("chain", 0, Verdict.ATTESTED),
            ("saved", 0, Verdict.ATTESTED),
            ("listed", 0, Verdict.ATTESTED),
            ("cut", 1, Verdict.INCONSISTENT),
            (f"chain --task {ASKED.task.upper()} --result result --resource tokens=900", 0, Verdict.ATTESTED),
            ("chain --resource tokens=900 --tolerance 0", 1, Verdict.INCONSISTENT),
            ("chain --safety-check privacy", 1, Verdict.INCONSISTENT),
            ("chain --result evidence", 1, Verdict.INCONSISTENT),
            ("evidence --key orchestrator.pub --nonce 1", 1, Verdict.NONE),
            ("chain --delegation evidence --orchestrator-key orchestrator.pub --result result", 0, Verdict.ATTESTED),
            ("drifted --delegation evidence --orchestrator-key orchestrator.pub", 1, Verdict.INCONSISTENT),
            ("chain --delegation evidence --orchestrator-key orchestrator.pub --result chain", 1, None),
            ("chain --delegation evidence --orchestrator-key subagent.pub", 1, None),
            ("chain --delegation evidence", 2, None),
            ("chain --orchestrator-key orchestrator.pub", 2, None),
            ("evidence --key orchestrator.pub --session other", 2, None),
            ("chain --task short", 2, None),
        ],
    )
    def test_verify(self, words, status, verdict):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert cli.execute(["verify", *words.split(), "--key", "subagent.pub", "--json"]) == status
        answer = json.loads(output.getvalue())
        assert (answer.get("verdict"), answer.get("verified", False)) == (verdict, status == 0)
