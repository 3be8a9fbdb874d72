"""A setting of the policy does what it says, or is refused."""

import pytest

from apeportal.errors import Invalid
from reviews.demo.producer import provider
from reviews.gate.models import PolicyVersion
from reviews.gate.policies import current_policy, remove_rule
from reviews.policies.builtin_rules import from_provider, read_model_pattern
from reviews.policies.policy import checked_policy
from reviews.reports.systems import save_system
from reviews.retention.actions import draft_rule
from tests.forms import form_in, open_form
from tests.portal import a_run
from tests.reviews.desk_support import always, ready, use_policy


def as_once_stored(portal, **changes):
    """Gives the rules in force values that saving them would no longer give."""
    version = PolicyVersion.objects.latest("number")
    for rule in version.document["rules"]:
        rule.update(changes)
    version.pk, version.number = None, version.number + 1
    version.save()


def test_allowing_a_provider_lets_only_its_models_pass(portal):
    models = ["claude-opus-4-5", "us.anthropic.claude-sonnet-4-v1:0", "gpt-5", "openai:o3", "acme/homemade"]
    commits = {model: portal.commit(a_run(stack=provider(model=model))) for model in models}

    def passing(*allowed):
        use_policy(portal, ready("allowed-models", allowed=list(allowed)))
        return [model for model, commit in commits.items() if portal.gate(commit)[0] == "pass"]

    assert passing("Anthropic/*") == passing("us.anthropic.*") == models[:2]
    assert current_policy(portal.workspace)[1].rules[0].params == {"allowed": ["us.anthropic.*"]}
    assert passing("openai:*") == models[2:4]
    assert passing("acme/*", "gpt-5") == ["gpt-5", "acme/homemade"]


@pytest.mark.parametrize(
    ("pattern", "passes", "fails"),
    [
        ("anthropic.*", "opus[1m]", "deepseek/claude-distilled"),
        ("anthropic/*", "openrouter/anthropic/new-family", "anthropic-fans/model"),
        ("us.anthropic.*", "bedrock/us.anthropic.claude-opus-4", "eu.anthropic.claude-opus-4"),
        ("eu.*", "eu.amazon.nova-pro-v1:0", "claude-opus-4"),
        ("ollama:*", "ollama/qwen3:8b", "qwen3:8b"),
        ("bedrock/anthropic.*", "bedrock:anthropic.claude-opus-4", "bedrock:meta.llama3"),
        ("openai/*", "azure/gpt-5", "EleutherAI/gpt-neox-20b"),
        ("anthropic/*", "vertex_ai/claude-opus-4@20250514", "someone/claude2-alpaca-13b"),
        ("openai/*-mini", "gpt-5-mini", "xai/grok-3-mini"),
        ("meta-llama/*", "Llama-3.3-70B", "mistral-large"),
    ],
)
def test_a_providers_pattern_in_each_spelling(pattern, passes, fails):
    stored = [read_model_pattern(pattern)]
    assert (from_provider(passes, stored), from_provider(fails, stored)) == (True, False)


def test_a_list_of_models_keeps_the_digest_that_its_approvals_were_signed_over():
    (rule,) = checked_policy({"rules": [ready("allowed-models", allowed=["anthropic/claude-*"])]}).rules
    assert rule.digest == "e547d4105f0c6a6069a8445b12ed2551bfac3c5c45b2f9a363d358963ea6661a"


def test_an_admin_is_told_of_stored_rules_that_do_less_than_they_seem_to(portal):
    admin = portal.pages("admin")
    use_policy(portal, ready("allowed-models", allowed=["anthropic/*"]))
    assert "Check the rule" not in admin.get("/policy/").text
    as_once_stored(portal, params={"allowed": ["*", "gpt-5"]})
    for address in ("/policy/", "/"):
        assert "allows every model" in admin.get(address).text
    use_policy(portal, always("one"), always("other"))
    as_once_stored(portal, process_types=["development"])
    assert admin.get("/policy/").text.count("Type code-development.") == 2
    remove_rule(portal.operator, "one")
    assert admin.get("/policy/").text.count("Type code-development.") == 1


def test_one_pattern_is_a_list_of_one(portal):
    use_policy(portal, always("gpt", when='components.filter(c, c.kind == "model" && like(c.key, "gpt-*"))'))
    assert portal.gate(portal.commit(a_run(stack=provider(model="claude-opus-4")))) == ("pass", [])
    assert portal.gate(portal.commit(a_run(stack=provider(model="gpt-5")))) == ("escalate", ["gpt"])


def test_a_process_type_that_is_a_mistake_is_refused_wherever_it_is_typed(portal):
    officer = portal.actor("compliance")
    acts = (
        lambda name: use_policy(portal, always(process_types=[name])),
        lambda name: draft_rule(officer, 12, process_type=name),
        lambda name: save_system(officer, name=name, purpose="Codes.", role="deployer", process_types=[name]),
    )
    mistakes = {
        "Development": "Type code-development",
        "review": "code-review or pr-review",
        "code_development": "Type code-development",
        "code-*": "no wildcard",
        "session-alignment": "alignment evidence",
    }
    for act in acts:
        for name, advice in mistakes.items():
            with pytest.raises(Invalid, match=advice):
                act(name)
        assert act("loan-decision")
    portal.commit(processType="Development")
    assert all(act("development") for act in acts)


def test_restoring_names_the_version(portal):
    use_policy(portal, always("first"))
    use_policy(portal, always("second"))
    admin = portal.pages("admin")
    assert "Restore version 1…" in admin.get("/policy/").text
    page = admin.get("/policy/file/?version=1")
    assert "Compared with version 2, which is in force: removed second, added first." in page.text
    assert "Version 3 is in force. It restores version 1." in form_in(page, "Restore version 1").send().text


def test_hours_past_the_limit_are_refused_at_their_field(portal):
    answer = open_form(portal.pages("admin"), "/policy/settings/", "Save").send(high="9000")
    assert answer.context["form"].errors == {"__all__": ["The policy: due_hours, high can be 8760 at most."]}
