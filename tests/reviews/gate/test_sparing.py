import pytest

from evidence.records.models import Component
from tests.portal import a_run
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, use_policy
from tests.reviews.retention.officers import Officers


def test_an_erasure_spares_a_name_that_matters_only_where_the_gate_was_asked(portal):
    fork = "git.example.com/bank/fork"
    when = f'repository == "{fork}" && components.exists(c, c.kind == "mcp_server" && c.key != "jdoe77-notes")'
    use_policy(portal, rule := always(effect="block", when=when))
    commit = portal.commit(a_run(400, tool="mcp:jdoe77-notes/read"))
    assert portal.gate(commit, fork) == ("pass", [])
    assert Officers(portal).erase(mentions=["jdoe77"])["logs"]
    use_policy(portal, rule | {"remedy": "This makes the gate judge again."})
    assert portal.gate(commit, fork) == ("pass", [])


def test_a_rule_added_after_an_erasure_never_passes_on_a_name_that_it_cannot_see(portal):
    def banning(name, kind, pattern):
        return always(name, "block", when=f'components.filter(c, c.kind == "{kind}" && like(c.key, ["{pattern}"]))')

    use_policy(portal, earlier := banning("earlier", "mcp_server", "postmark"))
    commit = portal.commit(a_run(400, tool="mcp:jdoe77-notes/read"))
    Officers(portal).erase(mentions=["jdoe77"])
    assert not Component.objects.filter(name__contains="jdoe77").exists()
    use_policy(portal, earlier, banning("about-models", "model", "gpt-2"))
    assert portal.gate(commit) == portal.gate(commit, REPOSITORY) == ("pass", [])
    use_policy(portal, earlier, banning("later", "mcp_server", "*-notes"))
    assert portal.gate(commit) == ("escalate", ["later"])
    Reviewer(portal).decide(commit)
    assert portal.gate(commit)[0] == "pass"


@pytest.mark.parametrize("guard", ["has(c.key)", "has( (c) . name )", "has(c.version)", "'key' in c"])
def test_testing_for_a_field_does_not_hide_that_its_name_was_erased(portal, guard):
    rule = always("later", "block", when=f'components.exists(c, {guard} && like(c.key, ["*-notes"]))')
    use_policy(portal, earlier := rule | {"name": "earlier", "when": rule["when"].replace("notes", "mail")})
    commit = portal.commit(a_run(400, tool="mcp:jdoe77-notes/read"))
    Officers(portal).erase(mentions=["jdoe77"])
    use_policy(portal, earlier, rule)
    assert portal.gate(commit) == ("escalate", ["later"])
    assert portal.gate(portal.commit()) == ("pass", [])
