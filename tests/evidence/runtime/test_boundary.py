import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apeportal.errors import Invalid
from evidence.runtime.boundary import Unsafe, screen

FORBIDDEN = """prompt system_prompt prompts prompt_text
gen_ai.prompt.0.content response model_response completion messages
conversation reasoning chain_of_thought thinking arguments tool_args args tool_input params payload result tool_result
raw_output output stdout password api_key x_api_key access_token token refresh_tokens client_secret credentials
authorization private_key password_hash message tool_return return_value tool_request resp msgs argv user_text
inner_monologue pass pw db_pass otp master_key priv_key subscription_key""".split()  # noqa: SIM905
SECRET = "ghp_" + "a1B2" * 9
PROSE = "Ann Lee wrote that her parcel never came."
SPELLINGS = [
    str,
    str.upper,
    lambda key: key.title().replace("_", "-"),
    lambda key: key.title().replace("_", ""),
    lambda key: key.replace("_", "").upper(),
    lambda key: f" {key.replace('_', ' ')} ",
    lambda key: "\u200b".join(key),
    lambda key: "".join(chr(ord(letter) + 0xFEE0) for letter in key),
    lambda key: key.replace("o", "\u043e").replace("e", "é"),
]


def refusal(body):
    with pytest.raises(Unsafe) as raised:
        screen(body)
    return str(raised.value)


@pytest.mark.parametrize("spell", SPELLINGS)
def test_forbidden_keys_are_refused_in_any_spelling(spell):
    for key in map(spell, FORBIDDEN):
        assert refusal({"attributes": {key: "Marmalade"}}).startswith(f"$.attributes.{key} ")


@given(
    st.sampled_from(FORBIDDEN),
    st.sampled_from(["Marmalade", ["Marmalade"], {"x": "Marmalade"}]),
    st.lists(st.sampled_from(["list", "meta", "usage", "result_schema", "json"]), max_size=5),
)
def test_they_are_refused_at_any_depth_without_the_value(key, value, wrappers):
    body = {key: value}
    for wrapper in wrappers:
        body = [1, body] if wrapper == "list" else json.dumps(body) if wrapper == "json" else {wrapper: body}
    assert "Marmalade" not in refusal(body)


@pytest.mark.parametrize(
    "attributes",
    [
        {"prompt_tokens": 812, "completionTokens": 64, "reasoning_tokens": 3, "max_tokens": 9, "tokens": 876},
        {"result_schema": "payment-check/v1", "result_ref": "evidence://checks/9f2a", "result_count": 2},
        {"usage": {"prompt": 812, "completion": 64}, "prompt_tokens_details": {"cached_tokens": 0}},
        {"response_id": "resp_1", "response_time_ms": 84, "reasoning_effort": "high", "finish_reason": "stop"},
        {"input_digest": {"sha256": "ab" * 32}, "output_bytes": 10, "content_type": "application/json"},
        {"api_key_id": "key-7", "token_count": 3, "tokenizer": "o200k", "context_window": 9, "system": "openai"},
        {"time_to_first_token": 0.4, "n_results": 3, "output_lines": 9, "response_time_s": 1, "message_index": 2},
        {"result_checksum": "9f2a", "prompt_sha1": "9f2a", "finish_reasons": ["stop"], "argument_names": ["id"]},
        {"secrets_detected": False, "prompt_injection_detected": False, "secret_ref": "vault://app", "pass": True},
        {"token_usage": {"input": 1, "prompt_tokens_details": {"cached_tokens": 0}}, "cost": {"output": 0.2}},
        {"request": "req-7", "command": "git", "pairs": [[1, 2], ["region", "eu"]], "auth_provider": "oidc"},
        {"reason": "Over the refund limit.", "error_message": PROSE, "error": PROSE, "policy": "refunds"},
        {"model": "Example Large 4.5 (hosted in Europe)", "team": "カスタマーサポート", "table": "data:orders"},
    ],
)
def test_metadata_is_fine(attributes):
    assert screen({"type": "tool_call", "attributes": attributes}) is None


def test_an_evaluation_has_an_outcome_and_a_figure():
    for attributes in ({"result": "pass"}, {"name": "response_relevance", "value": 0.9}):
        screen({"type": "evaluation", "attributes": attributes})
        refusal({"type": "tool_call", "attributes": attributes})
    refusal({"type": "evaluation", "attributes": {"result": "Marmalade"}})


@pytest.mark.parametrize("kind", ["governance_decision", "evaluation", "error"])
def test_an_explanation_may_be_prose_but_excuses_no_other_field(kind):
    screen({"type": kind, "attributes": {"reason": PROSE}})
    assert refusal({"type": kind, "attributes": {"reason": PROSE, "tool": PROSE}}).startswith("$.attributes.tool ")
    assert "secret" in refusal({"type": kind, "attributes": {"reason": f"{PROSE} {SECRET}"}})


def test_a_completion_may_give_its_reason():
    assert screen({"status": "cancelled", "attributes": {"reason": PROSE}}) is None


def test_only_an_error_has_a_message():
    screen({"type": "error", "attributes": {"message": "Timed out."}})
    assert "message" in refusal({"type": "model_call", "attributes": {"message": "Hello."}})


@pytest.mark.parametrize(
    "attributes",
    [
        {"prompt_tokens": "You are a helpful agent."},
        {"result_schema": "The customer owes us 40 euros."},
        {"system": "You are a helpful agent."},
        {"password": 1234},
        {"result": True},
        {"note": "x" * 1001},
        {"note": PROSE},
        {"reason": PROSE},
        {"note": "李安写信说她的包裹一直没有送到，请尽快为她办理退款手续。"},
        {"note": "data:text/plain;base64,QW5u"},
        {"note": {PROSE: 1}},
        {"error": "word " * 61},
        {"tags": [{"key": "llm.prompt", "value": "Hello"}]},
        {"tags": [{"Key": "prompt", "Value": "Hello"}]},
        {"headers": [["Authorization", "abc"]]},
        {"user_query": "Where is the order of Ann Lee?"},
        {"history": [["Where is the order of Ann Lee?"]]},
        {"parts": ["Where is the order of Ann Lee?"]},
        {"tool_return": 42},
    ],
)
def test_content_under_an_innocent_name_is_refused(attributes):
    assert next(iter(attributes)) in refusal(attributes)


@pytest.mark.parametrize(
    ("body", "path"),
    [
        ({"note": f"used {SECRET}"}, "$.note "),
        ({"references": [{"uri": "postgres://app:s3cr3tpw9@db/x"}]}, "$.references[0].uri "),
        ({"seen": {SECRET: 1}}, "$.seen "),
        ({"error_message": f"Bearer {SECRET}"}, "$.error_message "),
    ],
)
def test_secrets_are_refused_by_value(body, path):
    message = refusal(body)
    assert message.startswith(path)
    assert SECRET not in message and "s3cr3t" not in message


def test_a_figure_sent_as_text_is_told_to_be_a_number():
    assert refusal({"prompt_tokens": "812"}).startswith("$.prompt_tokens must be a number")


def test_deep_nesting_is_refused():
    with pytest.raises(Invalid, match="nested"):
        screen(json.loads("[" * 40 + "]" * 40))
