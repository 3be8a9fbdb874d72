import hashlib
import io
import random
import threading
import zipfile
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.utils import timezone

from apeportal.accounts.models import Membership
from apeportal.web.models import Memo
from evidence.formats.values import timestamp
from evidence.impact.incidents import open_incident
from evidence.impact.saved_searches import save_search
from evidence.impact.search.query import Query
from evidence.records.models import Log
from evidence.runtime.models import Allowance
from reviews.demo.producer import Producer, Run, commit_subject, process_statement, provider
from reviews.gate.models import Review
from reviews.reports import report as gathering
from reviews.reports.models import Export, System
from reviews.reports.sections import retention
from reviews.retention.actions import confirm_change, draft_rule, place_hold
from reviews.retention.expiry import start_sweep
from tests.evidence.runtime.runtime import Runtime, about
from tests.forms import form_in, open_form
from tests.portal import OWNER, a_run
from tests.reviews.desk_support import Reviewer, always, use_policy
from tests.reviews.retention.officers import Officers

MARCH = ("--from=2026-03-01", "--to=2026-03-31")
SYSTEM = ("system", "add", "Orders", "--purpose=Takes orders.", "--role=deployer", "--risk=high-annex-iii")


def test_the_counts_match_those_worked_out_from_what_was_generated(portal, export):
    chance, stranger, files, made = random.Random(9), Producer(), [], []
    reviewers = {"nobody": None, "self": [OWNER.upper()], "other": ["lead@example.com"]}
    for number in range(80):
        start = datetime(2026, 2, 24, tzinfo=UTC) + timedelta(minutes=chance.randrange(40 * 24 * 60))
        tools = chance.choices(["Read", "Grep", "Edit"], k=chance.randint(1, 3))
        runs = [Run(start).prompt("Go.").call(tool) for tool in tools]
        lost, trusted, review = chance.random() < 0.2, chance.random() < 0.9, chance.choice(list(reviewers))
        statement = portal.statement(runs, f"{number:040x}", reviewers=reviewers[review])
        files += [(portal.producer if trusted else stranger).sign(statement), *(run.data for run in runs[lost:])]
        if runs[0].end.month == 3:
            made.append({"trusted": trusted, "lost": lost, "review": review, "tools": tools, "day": runs[0].end.day})
    portal.take(*files)
    portal.another_workspace().commit(Run(datetime(2026, 3, 9, tzinfo=UTC)).prompt("Elsewhere."))
    report, counted = export("ai-act", *MARCH), [process for process in made if process["trusted"]]

    reviews, lost = Counter(process["review"] for process in counted), sum(process["lost"] for process in counted)
    sessions = sum(len(process["tools"]) for process in counted)
    expected = {
        "processes": len(counted),
        "uncounted": len(made) - len(counted),
        "days_of_use": len({process["day"] for process in counted}),
        "sessions": sessions,
        "logs_missing": lost,
        "logs_present": sessions - lost,
        "tool_calls": sessions - lost,
        "uncited_sessions": sum(len(p["tools"]) - p["lost"] for p in made if not p["trusted"]),
        "changes_blocked": lost,
        "changes_undecided": sum(p["review"] == "nobody" and not p["lost"] for p in counted),
        "changes_unreviewed": reviews["nobody"],
        "changes_self_reviewed": reviews["self"],
        "changes_with_named_reviewer": reviews["other"],
    }
    assert all(expected.values())
    assert {name: report.totals[name] for name in expected} == expected
    tools = Counter(tool for process in counted for tool in set(process["tools"][process["lost"] :]))
    assert {row["name"]: row["processes"] for row in report.tables["components"] if row["kind"] == "tool"} == tools

    def as_cell(value):
        return {True: "yes", False: "no"}[value] if isinstance(value, bool) else "" if value is None else value

    for name, rows in report.tables.items():
        assert report.sheets[name][1:] == [[as_cell(value) for value in row.values()] for row in rows]
    assert dict(report.sheets["totals"][1:]) == {name: as_cell(value) for name, value in report.totals.items()}
    assert f"{len(counted)} {sessions} {sessions - lost} 0 verified processes signed sessions" in report.text
    assert f"{lost} cited logs have not been received." in report.text
    assert "compliant" not in report.text.lower()
    assert b"<pdfaid:part>2</pdfaid:part>" in report.files["report.pdf"]


def test_both_days_are_included_whole_and_in_utc(portal, export):
    ends = {
        "2026-02-28T23:59:59.999999Z": False,
        "2026-03-01T00:30:00+01:00": False,
        "2026-03-01T00:00:00Z": True,
        "2026-03-31T23:59:59.999999Z": True,
        "2026-04-01T01:59:59+02:00": True,
        "2026-03-31T19:00:00-05:00": False,
        "2026-04-01T00:00:00Z": False,
    }
    commits = {portal.commit(endTimestamp=end): inside for end, inside in ends.items()}
    assert set(export("ai-act", *MARCH).column("changes", "subject")) == set(filter(commits.get, commits))
    assert export("ai-act", "--from=2026-03-31", "--to=2026-03-31").totals["processes"] == 2


def test_a_statement_counts_once_and_only_while_its_key_is_trusted(portal, export):
    statement = portal.statement([run := a_run()], "a" * 40)
    portal.take(run.data, portal.producer.sign(statement), portal.producer.sign(statement))
    portal.commit(run, commit="b" * 40)
    portal.commit(commit="c" * 40, endTimestamp=None)
    report = export()
    assert (report.totals["processes"], report.totals["sessions"]) == (2, 1)
    assert report.column("uncounted", "why") == ["it has no end time"]
    assert sum(name.startswith("evidence/") for name in report.files) == 4
    portal.command("trust", "revoke", "collector")
    report = export()
    assert report.column("uncounted", "why") == ["its key was revoked"] * 3
    assert "There is no verified process in this scope." in report.text
    assert report.column("policy_changes", "action")[-1] == "trust.revoke"


def test_a_reported_execution_is_listed_but_is_never_verified_work(portal, export):
    runtime, commit = Runtime(portal, "lead"), portal.commit(reviewers=["lead"])
    Allowance.objects.create(workspace=portal.workspace, reporter=portal.member("lead").user, repository="*")
    executions = [runtime.report(subject=about(commit)), runtime.report(subject=about("b" * 40)), runtime.report()]
    Reviewer(portal).decide("b" * 40)
    report = export("ai-act", "--with-logs")
    assert [report.totals[name] for name in ("processes", "sessions", "changes", "reported")] == [1, 1, 1, 3]
    assert report.column("changes", "human_review") == ["reviewer named"]
    assert report.column("decisions", "subject") == ["b" * 40]
    assert report.column("uncited_sessions", "log") == [execution.log.digest for execution in executions]
    for execution in executions:
        assert {f"logs/{execution.log.digest}.log", f"evidence/{execution.envelope.digest}.json"} < report.files.keys()
    assert "3 executions were only reported by a runtime, and are not counted." in report.text
    assert export("sample").column("population", "change") == [commit]
    assert export("subject", "b" * 40).totals["processes"] == 0


def test_an_empty_period_and_no_log_text_without_asking(portal, export):
    portal.commit(a_run().reply("The wombat lantern."))
    assert "There is no verified process in this scope." in export("ai-act", *MARCH).text
    report = export()
    assert "wombat" not in f"{report.text} {report.sheets} {report.files}"


def test_versions_are_listed_oldest_first(portal, export):
    portal.commit(tools=[{"name": "lint", "version": version} for version in ("1.10.0", "latest", "1.4.2", "edge")])
    assert "1.4.2, 1.10.0, edge, latest" in export().column("components", "versions")


def test_oversight_says_who_decided_what_and_how_fast(portal, export):
    portal.command(*SYSTEM, "--overseer=INES@example.com")
    approved, rejected, waiting = (portal.commit(reviewers=None) for _ in range(3))
    Membership.objects.filter(pk=portal.member("owner", "reviewer").pk).update(aliases=["owner-on-github"])
    alias = portal.commit(reviewers=["@Owner-on-GitHub"])
    reviewed_later = portal.commit(a_run(days_ago=5))
    portal.commit(commit=reviewed_later, processType="code-review", owner="ci", reviewers=["lead"], result="APPROVED")
    portal.gate(approved), portal.gate(waiting)
    Review.objects.update(opened_at=timezone.now() - timedelta(hours=3))
    Reviewer(portal, "ines").decide(approved), Reviewer(portal, "omar").decide(rejected, "reject")
    report = export("ai-act", "--system=orders")
    assert {
        row["subject"]: (row["human_review"], row["review"], row["verdict"]) for row in report.tables["changes"]
    } == {
        approved: ("signed decision", "approved", "pass"),
        rejected: ("signed decision", "rejected", "block"),
        waiting: ("nobody", "open", "escalate"),
        alias: ("self-reviewed", "", "pass"),
        reviewed_later: ("reviewer named", "", "pass"),
    }
    decisions = [
        (d["reviewer"], d["decision"], d["assigned_overseer"], round(d["hours"])) for d in report.tables["decisions"]
    ]
    assert decisions == [("ines", "approve", True, 3), ("omar", "reject", False, 0)]
    assert "1 decision was made by someone who is not an assigned overseer." in report.attention
    earlier = export("ai-act", f"--to={timezone.now().date() - timedelta(days=3)}")
    assert earlier.column("changes", "human_review") == ["reviewer named"]


def test_an_escalation_that_opened_no_review_was_put_to_nobody(portal, export):
    first, *_ = (portal.commit(a_run(days_ago=40), reviewers=None) for _ in range(3))
    report = export()
    assert report.totals["changes_put_to_a_person"] == 0
    assert "The gate escalated 3 of 3 commits. For 3, nobody was asked: no review was opened." in report.text
    assert "3 commits need a decision, but nobody was asked to make it." in report.attention
    portal.gate(first)
    assert "A person was asked to decide on 1. For 2, nobody was asked" in export().text


def test_an_overseer_written_surname_first_is_one_person(portal, export):
    typed = {"name": "Orders", "purpose": "Takes orders.", "role": "deployer"}
    form = open_form(portal.pages("compliance"), "/systems/new/", "Save")
    form.send(typed, overseers="Müller, Anna\r\nines@example.com, omar@example.com")
    assert System.objects.get().overseers == ["Müller, Anna", "ines@example.com", "omar@example.com"]
    Membership.objects.filter(pk=portal.member("amueller", "reviewer").pk).update(aliases=["Anna Müller"])
    for login in ("amueller", "anna", "omar"):
        Reviewer(portal, login).decide(portal.commit(reviewers=None))
    assert export("ai-act", "--system=Orders").column("decisions", "assigned_overseer") == [True, False, True]


def test_a_commit_list_is_kept_while_its_questions_are_answered(portal):
    text = f"Commit,Merged,Deployed\n{'e' * 40},03/04/2026,05/06/2026\n{'f' * 40},01/02/2026,03/04/2026\n"
    form = open_form(portal.pages("auditor"), "/reports/new/", "Make the report")
    typed = {"first_day": "2026-04-01", "last_day": "2026-04-30", "recipient": "The board"}
    answer = form.send(typed, commit_list=SimpleUploadedFile("list.csv", text.encode()))
    assert "several columns of dates" in answer.text and "The list that you sent is kept" in answer.text
    answer = form_in(answer, "Make the report").send(date_column="Merged")
    assert "could have the day or the month first" in answer.text
    form_in(answer, "Make the report").send(date_order="day-first")
    made = Export.objects.get()
    assert made.commit_list_digest == hashlib.sha256(text.encode()).hexdigest()
    assert (made.totals["listed_without_evidence"], made.totals["listed_outside_period"]) == (1, 1)

    Memo.objects.update(expires_at=timezone.now())
    assert "Choose the file again" in form_in(answer, "Make the report").send(date_order="month-first").text
    assert Export.objects.count() == 1


def test_a_system_takes_the_processes_that_match_all_of_its_lists(portal, export):
    def commit(number, repository, harness="Claude-Code", **predicate):
        run = a_run(stack=provider(harness))
        subject = commit_subject(f"{number:040x}", f"https://git.example.com/{repository}")
        portal.take(run.data, portal.producer.sign(process_statement(subject, [run], owner=OWNER, **predicate)))

    commit(1, "shop/orders")
    commit(2, "shop/orders", "cursor")
    commit(3, "shopping/orders")
    commit(4, "shop/orders", processType="code-review")
    lists = "--repository=https://Git.example.com/shop/*", "--agent=claude-code", "--process-type=Code-Development"
    portal.command(*SYSTEM, *lists)
    report = export("ai-act", "--system=Orders")
    assert report.column("changes", "subject") == [f"{1:040x}"]
    assert "The system has no assigned overseer." in report.attention
    assert sum(name.startswith("evidence/") for name in report.files) == 1
    assert export().totals["processes"] == 4


@pytest.mark.parametrize(
    ("risk", "year", "expected"),
    [
        ("high-annex-iii", 2026, "Not yet."),
        ("high-annex-iii", 2027, "Yes, from 2027-12-02."),
        ("high-annex-iii", 2028, "Yes, throughout."),
        ("high-annex-i", 2027, "Not yet."),
        ("high-annex-i", 2028, "Yes, from 2028-08-02."),
        ("not-high", 2029, "No: registered as not high-risk."),
    ],
)
def test_when_a_deployers_duties_apply(risk, year, expected):
    duties = retention.duties(System(role="deployer", risk=risk), date(year, 1, 1), date(year, 12, 31))
    answers = [duty.here.partition(" But if it was in service before") for duty in duties if duty.binds == "deployer"]
    assert [answer for answer, _, _ in answers] == [expected] * 2
    assert all(("Art. 111(2)" in exception) == expected.startswith("Yes") for _, _, exception in answers)
    assert duties[0].here.startswith("No: ")


def test_retention_lists_rules_holds_and_every_deletion(portal, export):
    young, old, held = a_run(), a_run(days_ago=400), a_run(days_ago=401)
    portal.commit(young), portal.commit(old), portal.commit(held)
    officer = portal.actor("compliance")
    place_hold(officer, "Claim by Jane Roe", logs=[held.digest])
    confirm_change(officer, draft_rule(officer, 12))
    start_sweep(portal.operator)
    officers = Officers(portal)
    officers.approve(officers.propose(young), floor_ground="GDPR Art. 17(1)(b), Jane Roe")
    use_policy(portal, always(effect="alert"))

    report = export("ai-act", f"--from={timezone.now().date() - timedelta(days=30)}", "--with-logs")
    deletions = {row["log"]: (row["how"], row["under_six_months"]) for row in report.tables["deletions"]}
    assert deletions == {young.digest: ("erased", True), old.digest: ("expired", False)}
    assert report.column("retention_rules", "months") == [12]
    assert report.column("holds", "covers") == ["logs: 1"]
    assert {"retention.start", "policy.save"} <= set(report.column("policy_changes", "action"))
    early = report.text.partition("Logs deleted before six months had passed")[2].partition("Other deletions")[0]
    assert young.digest[:10] in early and "GDPR Art. 17(1)(b)" in early and old.digest[:10] not in early
    assert b"Roe" not in report.files["report.json"]
    assert not any(name.startswith("logs/") for name in report.files)
    assert sum(name.startswith("evidence/") for name in report.files) == 3


def test_a_lawful_deletion_is_told_apart_from_a_loss_and_from_tampering(portal, export):
    runs = {name: a_run(400 if name == "expired" else 200) for name in (*Log.State.values, "restricted")}
    runs["redacted"].reply("For Jane Roe.")
    portal.take(*(portal.producer.sign(portal.statement([run], f"{n:040x}")) for n, run in enumerate(runs.values())))
    portal.take(*(run.data for name, run in runs.items() if name not in Log.ABSENT))
    portal.command("import", portal.registry({runs["altered"].path: a_run().data}))
    officers, officer = Officers(portal), portal.actor("compliance")
    number = officers.propose(runs["erased"], mentions=["Jane Roe"])
    officers.choose(number, choices={runs["redacted"].digest: "redact"})
    officers.approve(number)
    officers.first.put(f"logs/{runs['restricted'].digest}/restriction/")
    confirm_change(officer, draft_rule(officer, 12))
    start_sweep(portal.operator)
    report = export()
    shown = {row["log"]: "restricted" if row["restricted"] else row["state"] for row in report.tables["sessions"]}
    assert shown == {run.digest: name for name, run in runs.items()}
    assert "1 cited log differs from the signed digest." in report.attention
    assert "Stored, with the signed digest 1 14% Stored, but restricted from reading 1 14%" in report.text
    assert portal.command("audit")["problems"] == []


def test_coverage_lists_what_has_no_evidence(portal, export, tmp_path):
    covered, long_before = portal.commit(), portal.commit(a_run(days_ago=900))
    declared = portal.commit(processType="no-agent-session", sessionsLogs=None)
    portal.commit(commit="abcdef01" + "1" * 32), portal.commit(commit="abcdef01" + "2" * 32)
    portal.take(Producer().sign(portal.statement([a_run()], "d" * 40)))
    elsewhere, today = portal.another_workspace().commit(), timestamp(timezone.now())
    expected = {
        covered[:9]: "verified evidence",
        long_before: "verified evidence",
        declared: "no agent session",
        "abcdef01": "ambiguous id",
        "d" * 40: "unverified evidence only",
        elsewhere: "no evidence",
    }
    lines = [
        "sha,date",
        *(f"{commit},{today}" for commit in expected),
        *(f"{c},2019-01-01" for c in ("e" * 40, elsewhere)),
    ]
    (tmp_path / "list.csv").write_text("\n".join(lines))
    report = export("ai-act", f"--from={timezone.now().date() - timedelta(days=9)}", "--commits", tmp_path / "list.csv")
    assert {row["commit"]: row["coverage"] for row in report.tables["coverage"]} == expected | {
        "e" * 40: "outside the period, no verified evidence"
    }
    assert "3 listed commits have no verified evidence." in report.attention
    assert "1 listed commit dated outside the period has no evidence." in report.attention
    assert elsewhere[:10] in report.text


def test_bundles_for_a_subject_an_incident_and_a_sample(portal, export, tmp_path):
    commits, hit, stray = [portal.commit() for _ in range(8)], a_run(tool="mcp:mail/send"), a_run(tool="mcp:mail/list")
    affected = portal.commit(hit)
    portal.take(stray.data)
    auditor = portal.actor("auditor")
    incident = open_incident(auditor, save_search(auditor, Query.read({"mcp_server": "mail"})), "Mail", timezone.now())

    one = export("subject", commits[0].upper())
    assert (one.column("changes", "subject"), one.tables["incidents"]) == ([commits[0]], [])
    assert not any(commit.encode() in data for commit in commits[1:] for data in one.files.values())

    reached = export("incident", incident.pk, "--with-logs")
    assert reached.column("changes", "subject") == [affected]
    assert {name for name in reached.files if "logs/" in name} == {f"logs/{r.digest}.log" for r in (hit, stray)}
    assert "1 incident is open." in reached.attention
    assert export().column("incidents", "subjects_in_scope") == [1]

    ranked = sorted([*commits, affected], key=lambda commit: hashlib.sha256(f"audit 7:{commit}".encode()).hexdigest())
    sample = export("sample", "--size=3", "--seed=audit 7")
    assert set(sample.column("changes", "subject")) == set(ranked[:3])
    assert sample.column("population", "change") == ranked
    (tmp_path / "list").write_text(f"{commits[0][:8]}\n{'f' * 40}\n")
    listed = export("sample", "--size=5", "--commits", tmp_path / "list")
    assert (listed.totals["drawn"], listed.column("changes", "subject")) == (2, [commits[0]])
    assert f"withoutverifiedevidenceCommit{'f' * 40}" in listed.text.replace(" ", "")


def test_names_in_any_script_and_markup_come_out_as_text(portal, export):
    names = ["山田太郎", "Ольга", "Ελένη", "김민준", "Jürgen", "สมชาย", "#panic()", "*b* $x$ <r>", "=1+1", "@x //y"]
    others = ["محمد", "שרה", "प्रिया", "👩‍💻", "a\u202eb", "x𓀀y", "\ue000", "nul\x00\ud800", "\u0301e\u0e31", "w" * 5000]
    for number, name in enumerate(names + others):
        portal.commit(a_run(tool=name), owner=name, reviewers=None if number % 2 else [name], intents=[name])
    portal.command("system", "add", '#read("x") 山', "--purpose=]", "--role=both", "--overseer=\\u{41}")
    report = export("ai-act", '--system=#read("x") 山', "--recipient==HYPERLINK(1)")
    for text in [*names, '#read("x") 山', "=HYPERLINK(1)", "\\u{41}", "a<U+202E>b", "x<U+13000>y"]:
        assert text in report.text
    assert set(names + others[:7]) < set(report.column("processes", "owner"))
    assert set(names + others[:7]) < {row[4] for row in report.sheets["processes"]}
    with zipfile.ZipFile(io.BytesIO(report.files["report.xlsx"])) as book:
        assert not any(b"<f>" in book.read(name) for name in book.namelist())


def test_every_figure_comes_from_one_snapshot(portal, export, monkeypatch):
    commit, original = portal.commit(reviewers=None), gathering.Oversight

    def meanwhile():
        Reviewer(portal, "ines").decide(commit)
        connection.close()

    def overtaken(*arguments):
        (thread := threading.Thread(target=meanwhile)).start()
        thread.join()
        return original(*arguments)

    monkeypatch.setattr(gathering, "Oversight", overtaken)
    report = export()
    assert portal.gate(commit)[0] == "pass"
    assert (report.totals["decisions"], report.totals["changes_undecided"]) == (0, 1)
    assert sum(name.startswith("evidence/") for name in report.files) == 1


def test_a_session_and_its_calls_count_once_however_many_logs_it_left(portal, export):
    first = portal.commit(run := a_run())
    portal.commit(run.call("Edit"))
    subagent, stranger = a_run(parent=run), a_run()
    portal.take(run.call("Bash").data, subagent.data, stranger.data, stranger.reply("More.").data)
    report = export()
    names = ("sessions", "logs", "tool_calls", "uncited_sessions", "uncited_logs_of_cited_sessions")
    assert [report.totals[name] for name in names] == [1, 2, 2, 1, 2]
    assert "The evidence cites 2 logs of 1 session, in which 2 tool calls are recorded" in report.text
    bundle = export("subject", first, "--with-logs")
    assert bundle.column("uncited_sessions", "log") == [subagent.digest]
    assert subagent.data in bundle.files.values()


def test_an_emergency_exception_and_a_derived_approval_are_reported_as_what_they_are(portal, export, project):
    project.commit(project.write("vat.py", "RATE = 19\n"))
    Reviewer(portal).decide(project.attest(reviewed=False))
    project.git("commit", "-q", "--amend", "-m", "Set the rate")
    reworded, urgent = project.attest(reviewed=False), portal.commit(reviewers=None)
    review = Reviewer(portal).review_of(urgent)
    body = {"reason": "Checkout is down.", "basis": review["basis"], "password": portal.PASSWORD}
    assert portal.api("admin").post(f"reviews/{review['id']}/exception/", body).status_code == 201
    report = export()
    changes = {row["subject"]: (row["human_review"], row["review"], row["verdict"]) for row in report.tables["changes"]}
    assert (changes[reworded], changes[urgent]) == (("derived approval", "", "pass"), ("nobody", "open", "pass"))
    assert report.column("decisions", "decision") == ["approve", "exception"]
    assert (report.totals["decisions"], report.totals["emergency_exceptions"]) == (1, 1)
    assert "1 emergency exception let a commit through before it was reviewed." in report.attention
    assert "Checkout is down." in report.text
