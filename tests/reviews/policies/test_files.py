import pytest
from hypothesis import given
from hypothesis import strategies as st

from apeportal.errors import Refusal
from reviews.policies.builtin_rules import READY
from reviews.policies.policy import checked_policy, read_policy, write_policy

FILE = f"""\
# Kept in git.
rules:
  - name: tools
    ready: allowed-tools
    params: {{allowed: [Read, no, mcp__GitHub__*]}}
    repositories: [https://GitHub.com/Acme/Orders.git]
  - name: context
    ready: mandatory-context
    params:
      digests: [{"1" * 64}]
  - name: big
    when: |
      logs.exists(l, l.tool_calls > 500)
        && repository != ""
    effect: Escalate
    message: Très long
    reviewers: 2
observe:
require_passkeys: true
"""


def rule(**fields):
    fields = {"name": "a", "when": "true", "effect": "block", "message": "No"} | fields
    return "rules:\n  - " + "\n    ".join(f"{name}: {value}" for name, value in fields.items())


def test_a_file_is_read_in_one_spelling_and_written_back():
    policy = read_policy(FILE.encode())
    tools, context, big = policy.rules
    assert (tools.params, tools.repositories) == (
        {"allowed": ["mcp:github/*", "no", "read"]},
        ["github.com/acme/orders"],
    )
    assert (context.params, big.reviewers, policy.require_passkeys) == ({"digests": ["1" * 64]}, 2, True)
    for saved in (write_policy(policy).encode(), FILE.replace("\n", "\r\n").encode("utf-8-sig"), FILE.encode("utf-16")):
        assert read_policy(saved) == policy


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("observe: []", "The policy needs the setting 'rules'."),
        ("rules: [", "not YAML"),
        ("rules: " + "[" * 5000, "not YAML"),
        ("rules: []\nrules: []", "Line 2"),
        ("rules: &a []\nobserve: *a", "aliases"),
        ("rules: []\nobserve: [acme/orders]", "needs its host"),
        ("#" * 600_000, "limit"),
        (rule(efect="block"), "rule 1 has no setting named 'efect'."),
        ("rules: []\ndue_hours: {high: 9000}", "The policy: due_hours, high can be 8760 at most."),
        ("rules: []\ndue_hours: {low: soon}", "low must be a whole number."),
        ("rules: []\nobserve: github.com/acme", "observe must be a list"),
        ("rules: []\nobserve: [[a]]", "observe, entry 1 must be text."),
        (rule(when="", ready="allowed-models", params="{allowed: []}"), "'allowed' needs at least one entry."),
        (rule(when="", ready="allowed-models", params="{allowed: [anthropic/]}"), "as in anthropic/*"),
        (rule(effect="warn"), "rule 1, effect cannot be 'warn'. It is block, escalate or alert."),
        (rule(message=""), "message"),
        (rule(message='"a\\0"'), "not text"),
        (rule(name="rejected"), "fixed check"),
        (rule(name="incident"), "has that name"),
        (rule(name="unread-document"), "has that name"),
        (rule(reviewers=2), "escalates"),
        (rule(when="1 +"), "not CEL"),
        (rule(when="1 + 1"), "true or false"),
        (rule(when="false && proceses == []"), "'proceses'"),
        (rule(when="false && logs.exists(l, l.evnts > 1)"), "'evnts'"),
        (rule(when="false && subject.lowerAscii() == ''"), "'lowerAscii'"),
        (rule(when="processes.exists(p, p.predicate.custom.ticket == 1)"), "has()"),
        (rule(when="subject > 1"), "fails on an example"),
        (rule(when="1" + "+1" * 1000), "limit"),
        (rule(ready="named-owner"), "either"),
        (rule(when="", ready="nothing"), "no ready rule"),
        (rule(when="", ready="allowed-models"), "needs the parameter"),
        (rule(when="", ready="mandatory-context", params="{digests: [abc]}"), "not a sha256"),
        (rule() + rule().removeprefix("rules:"), "Another rule"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named(text, cause):
    with pytest.raises(Refusal) as refusal:
        read_policy(text.encode())
    assert cause in str(refusal.value)


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\x00"), min_size=1).filter(str.strip))
def test_any_message_survives_the_file(message):
    policy = checked_policy({"rules": [{"name": "a", "when": "true", "effect": "alert", "message": message}]})
    assert read_policy(write_policy(policy).encode()) == policy


def test_every_ready_rule_passes_the_check_and_survives_the_file():
    given = {"allowed": ["a"], "digests": ["a" * 64]}
    rules = [
        {"name": name, "ready": name, "params": {p.name: given[p.name] for p in ready.parameters if p.default is None}}
        for name, ready in READY.items()
    ]
    policy = checked_policy({"rules": rules})
    assert read_policy(write_policy(policy).encode()) == policy
