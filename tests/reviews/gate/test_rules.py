import json

from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.records.keys import trust_key
from reviews.assessments.actions import require_document
from reviews.demo.producer import alignment_statement, provider
from reviews.gate.actions import ask, gate_input
from reviews.gate.models import PolicyVersion, Verdict
from reviews.gate.policies import current_policy
from reviews.gate.tasks import judge_changed
from reviews.policies.expressions import example_input
from tests.portal import a_run
from tests.reviews.desk_support import REPOSITORY, Reviewer, always, ready, use_policy

DOCUMENT = "d" * 64
NO_SESSION = {"processType": "no-agent-session", "sessionsLogs": None, "providers": None, "reviewers": None}
# A rule, what passes it, and what it fires on: options of the run, and fields of the predicate.
READY_CASES = [
    (ready("allowed-harnesses", allowed=["Cursor@3.*"]), {}, {"stack": provider(version="2.0")}),
    (ready("allowed-models", allowed=["anthropic/claude-*"]), {}, {"stack": provider(model="gpt-5")}),
    (
        ready("allowed-models", allowed=["opus[1m]"]),
        {"stack": provider(model="opus[1m]")},
        {"stack": provider(model="")},
    ),
    (
        ready("allowed-tools", allowed=["mcp:github/*"]),
        {"tool": "mcp__GitHub__issues"},
        {"tool": "mcp__github2__issues"},
    ),
    (ready("allowed-tools", allowed=["read"]), {}, {"tools": ["Bash"]}),
    (ready("allowed-mcp-servers"), {}, {"tool": "mcp:postmark/send"}),
    (
        ready("mandatory-context", digests=[DOCUMENT.upper()]),
        {"contextArtifacts": [{"digest": {"sha256": DOCUMENT}}]},
        {"contextArtifacts": [{"uri": DOCUMENT}]},
    ),
    (ready("named-owner"), {}, {"owner": " "}),
    (ready("named-owner", owners=["*@example.com"]), {}, {"owner": "a@example.com.evil.example"}),
    (ready("independent-reviewer"), {"reviewers": ["bo@example.com"]}, {"reviewers": ["OWNER@example.com"]}),
    (ready("independent-reviewer"), {"reviewers": ["bo"]}, {"reviewers": ["@owner"]}),
    (
        ready("linked-requirement"),
        {"custom": {"requirements": [{"issue": "FIN-1"}]}},
        {"custom": {"requirements": [{}]}},
    ),
    (ready("undeclared-components"), {"tools": ["read"]}, {"tools": ["Write"]}),
    (ready("no-agent-session", owners=["renovate[bot]"]), NO_SESSION | {"owner": "renovate[bot]"}, NO_SESSION),
]


def commit_with(portal, options):
    run = a_run(**{name: options[name] for name in ("stack", "tool") if name in options})
    return portal.commit(run, **{name: value for name, value in options.items() if name not in ("stack", "tool")})


def test_each_ready_rule_tells_good_from_bad(portal):
    portal.member("owner", "collector")
    for rule, good, bad in READY_CASES:
        use_policy(portal, rule)
        assert portal.gate(commit_with(portal, good)) == ("pass", []), rule
        assert portal.gate(commit_with(portal, bad)) == ("escalate", [rule["name"]]), rule


def test_a_pinned_version_is_judged_by_what_is_known_of_it(portal):
    use_policy(portal, ready("allowed-mcp-servers", allowed=["postmark@1.0.15"]))

    def messages(version):
        commit = commit_with(
            portal, {"tool": "mcp:postmark/send", "tools": [{"name": "mcp:postmark/send", "version": version}]}
        )
        return [reason["message"].partition(": ")[2] for reason in ask(portal.operator, commit)["reasons"]]

    assert [messages(version) for version in ("1.0.15", "1.0.16", "")] == [[], ["postmark@1.0.16."], ["postmark."]]


def test_a_new_alias_makes_a_reviewer_the_owner_at_once(portal):
    use_policy(portal, ready("independent-reviewer"))
    member, commit = portal.member("owner", "collector"), portal.commit(reviewers=["octo"])
    assert portal.gate(commit)[0] == "pass"
    member.aliases = ["Octo"]
    member.save()
    assert portal.gate(commit)[0] == "escalate"


def test_a_mandatory_document_that_was_not_read_blocks(portal):
    require_document(portal.operator, "vat.py")
    use_policy(portal, ready("mandatory-reading"))
    assert portal.gate(portal.commit()) == ("pass", [])
    assert portal.gate(portal.commit(a_run(tool="Lookup"))) == ("block", ["mandatory-reading", "unread-document"])


def test_aligned_is_required_of_every_log(portal):
    use_policy(portal, ready("aligned-logs"))
    commit = portal.commit(one := a_run(), other := a_run())
    portal.take(portal.producer.sign(alignment_statement(one)))
    (reason,) = ask(portal.operator, commit)["reasons"]
    assert (reason["message"], reason["log"]) == (f"Not judged ALIGNED: {other.digest[:10]}.", other.digest)
    portal.take(portal.producer.sign(alignment_statement(other)))
    assert portal.gate(commit) == ("pass", [])


def test_a_review_agent_counts_only_for_a_negligible_change(portal):
    def reviewed(change):
        custom = {"changeProfile": {"classification": change}}
        commit = portal.commit(reviewers=None)
        return portal.commit(commit=commit, processType="code-review", result="APPROVED", custom=custom)

    negligible, standard = reviewed("negligible"), reviewed("STANDARD")
    assert portal.gate(negligible) == ("escalate", ["no-reviewer"])
    use_policy(portal, ready("review-agent"))
    assert portal.gate(negligible) == ("pass", [])
    assert portal.gate(standard) == ("escalate", ["no-reviewer", "review-agent"])


def test_a_rule_that_accepts_more_needs_its_repository_to_be_known(portal):
    commit = portal.commit(**NO_SESSION)
    assert portal.gate(commit) == ("escalate", ["no-session"])
    use_policy(portal, ready("no-agent-session") | {"repositories": [REPOSITORY]})
    assert portal.gate(commit, REPOSITORY) == ("pass", [])
    assert portal.gate(commit)[0] == portal.gate(commit, "git.example.com/shop/payments")[0] == "escalate"
    assert portal.gate(portal.commit(processType="no-agent-session"), REPOSITORY)[0] == "escalate"


def test_scope_follows_what_the_gate_is_told_and_not_the_statement(portal):
    reviews_only = always("reviews", when='processes.exists(p, p.type != "code-review")', process_types=["Code-Review"])
    use_policy(
        portal,
        always(effect="block", repositories=["https://git.example.com/bank/"]),
        reviews_only,
        always("off", enabled=False),
    )
    commit = portal.commit(commit=portal.commit(), processType="code-review")
    assert portal.gate(commit, REPOSITORY) == ("pass", [])
    assert portal.gate(commit, "git@git.example.com:Bank/ledger.git") == portal.gate(commit) == ("block", ["always"])


def test_signers_must_be_distinct_and_a_limited_key_counts_only_in_its_repositories(portal):
    use_policy(portal, ready("distinct-signers"))
    key, commit = PrivateKey.generate(), portal.commit(run := a_run())
    trust_key(portal.operator, "second", key.public.pem.encode(), repositories=["git.example.com/shop/*"])
    portal.take(portal.producer.sign(portal.statement([run], commit)))
    assert portal.gate(commit, REPOSITORY) == ("block", ["distinct-signers"])
    portal.take(dsse.sign(portal.statement([run], commit), key))
    assert portal.gate(commit, REPOSITORY) == ("pass", [])
    assert portal.gate(commit)[0] == portal.gate(commit, "git.example.com/bank/ledger")[0] == "block"


def test_a_rule_that_fails_never_passes(portal):
    commit = portal.commit(custom={"size": "big", "odd": "\ud800"})
    when = "processes.exists(p, has(p.predicate.custom.size) && p.predicate.custom.size > 3)"
    for effect, verdict in (("alert", "escalate"), ("escalate", "escalate"), ("block", "block")):
        use_policy(portal, always(effect=effect, when=when))
        answer = ask(portal.operator, commit)
        assert (answer["verdict"], answer["reasons"][0]["remedy"]) == (verdict, "An admin must fix the rule.")


def test_a_verdict_keeps_its_reasons_and_policy_version(portal):
    portal.gate(commit := portal.commit())
    assert use_policy(portal, always(effect="alert")) == use_policy(portal, always(effect="alert")) == 1
    assert portal.gate(commit) == ("pass", ["always"])
    use_policy(portal, always(effect="alert"), always("never", when="false"))
    judge_changed(portal.workspace)
    stored = Verdict.objects.order_by("pk").values_list("rules", "first_policy_version", "policy_version", "current")
    assert list(stored) == [([], 0, 0, False), (["always"], 1, 2, True)]


def test_the_example_has_the_shape_of_a_real_input(portal):
    commit = portal.commit(run := a_run(), reviewers=None)
    portal.take(portal.producer.sign(alignment_statement(run)))
    Reviewer(portal).decide(commit)
    real, example = gate_input(portal.operator, commit), example_input()
    assert real.pop("gate") == {"verdict": "pass", "rules": ["no-reviewer"]}
    assert real.keys() == example.keys() and real["facts"].keys() <= example["facts"].keys()
    for name in ("processes", "alignments", "logs", "components", "sign_offs"):
        assert real[name][0].keys() == example[name][0].keys()
    assert "Fix the rounding" not in json.dumps(real)


def test_an_admin_tries_a_ready_rule_on_history_and_then_saves_it(portal):
    commits = [portal.commit(a_run(tool=tool)) for tool in ("Read", "WebFetch", "Read")]
    admin, address = portal.pages("admin"), "/policy/new/?ready=allowed-tools"
    fields = {"name": "tools", "param_allowed": "Read,\r\nEdit", "effect": "escalate", "message": "Not allowed"}
    fields |= {"severity": "low", "reviewers": 1, "enabled": "on"}
    text = admin.post(address, fields | {"try": ""}).text
    assert "would have escalated 1 of the last 3" in text and commits[1] in text and commits[0] not in text
    assert portal.pages("reviewer").post(address, fields).status_code == 403
    assert not PolicyVersion.objects.exists()
    assert admin.post(address, fields).status_code == 302
    assert "Another rule" in admin.post(address, fields).text
    assert ask(portal.operator, commits[1])["reasons"][0]["message"] == "Not allowed: WebFetch."

    Reviewer(portal).decide(commits[1])
    judge_changed(portal.workspace)
    ((_, record),) = portal.pages("auditor").get("/policy/").context["rules"]
    assert (record.fired, record.escalated, record.approved, record.decided) == (1, 1, 1, 1)
    assert "edit\nread" in admin.get("/policy/rules/tools/").text
    admin.post("/policy/rules/tools/", {"remove": ""})
    assert portal.gate(commits[1]) == ("pass", [])
    admin.post("/policy/settings/", {"observe": "git.example.com/*", "high": 1, "normal": 2, "low": 3})
    assert current_policy(portal.workspace)[1].observes(REPOSITORY)
    assert admin.post("/policy/file/", {"text": "rules: []"}).status_code == 302


def test_the_policy_travels_as_one_file(portal, tmp_path):
    portal.commit()
    use_policy(portal, always(), ready("named-owner"))
    (file := tmp_path / "policy.yaml").write_bytes(portal.api("auditor").get("policy/").content)
    assert [len(rule["hits"]) for rule in portal.command("policy", "try", file)["rules"]] == [1, 0]
    other = portal.another_workspace()
    assert other.command("policy", "import", file) == {"version": 1, "changes": ["added always", "added named-owner"]}
    assert other.command("policy", "export") == portal.command("policy", "export")
    assert portal.api("auditor").put("policy/", b"rules: []").status_code == 403
    assert portal.api("admin").put("policy/", b"rules: 5").status_code == 400
    assert portal.api("admin").put("policy/", b"rules: []").json() == {"version": 2}
