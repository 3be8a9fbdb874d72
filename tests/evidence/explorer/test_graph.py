from datetime import timedelta
from xml.etree import ElementTree

from django.db import connection
from django.test.utils import CaptureQueriesContext

from evidence.formats.statements import SIGN_OFF
from evidence.records.keys import issue
from evidence.records.models import Subject
from reviews.demo.producer import Run, alignment_statement
from tests.portal import a_run

SVG = "{http://www.w3.org/2000/svg}"


def drawn(client, commit, query=""):
    page = client.get(f"/subjects/{commit}/graph/{query}").text
    drawing = ElementTree.fromstring(page[page.index("<svg") : page.index("</svg>") + 6])
    return {link.findtext(f"{SVG}title"): link.get("href") for link in drawing.iter(f"{SVG}a")}


def test_every_node_is_a_working_link_with_its_state(portal):
    base, parent, missing, reader = portal.commit(), a_run(tool="<b>&\uffff"), a_run(), portal.pages("auditor")
    child, commit = a_run(parent=parent), "c" * 40
    statement = portal.statement([parent, missing], commit, custom={"baseCommit": {"digest": {"gitCommit": base}}})
    portal.take(
        parent.data,
        child.data,
        *map(portal.producer.sign, (statement, alignment_statement(child, "No."), alignment_statement(parent))),
    )
    decision = {"decision": "reject", "reviewer": {"name": "reviewer"}, "workspace": str(portal.workspace.uuid)}
    issue(portal.workspace, SIGN_OFF, [Subject.objects.get(value=commit).resource], decision)
    exported = reader.get(f"/subjects/{commit}/graph/full/?export=svg").content
    nodes = {a.findtext(f"{SVG}title"): a.get("href") for a in ElementTree.fromstring(exported).iter(f"{SVG}a")}
    assert {
        f"Base {base[:10]}: verified (orders)",
        "Commit cccccccccc: verified (orders)",
        "Sign-off: rejected (reviewer)",
        "code-development: verified (completed)",
        f"Session {parent.digest[:10]}: stored (4 events)",
        f"Session {missing.digest[:10]}: missing",
        f"Subagent {child.digest[:10]}: stored, not signed (4 events)",
        "Alignment: aligned",
        "Alignment: misaligned",
        "[left out]: used (Tool)",
    } <= set(nodes)
    assert {reader.get(url, follow=True).status_code for url in nodes.values()} == {200}


def test_unverified_alignment_does_not_show_as_aligned(portal):
    commit = portal.commit(run := a_run())
    portal.take(type(portal.producer)().sign(alignment_statement(run)))
    assert "Alignment: unverified" in drawn(portal.pages("auditor"), commit)


def test_two_hundred_sessions_fold_around_the_one_in_trouble(portal):
    parent, reader = a_run(), portal.pages("auditor")
    children = [a_run(parent=parent, tool=f"tool{number}") for number in range(199)]
    few, commit = portal.commit(), portal.commit(parent, *children)
    portal.take(portal.producer.sign(alignment_statement(children[150], "No.")))
    queries = []
    for subject in (few, few, commit):
        with CaptureQueriesContext(connection) as captured:
            nodes = drawn(reader, subject)
        queries.append(len(captured))
    assert len(nodes) < 30
    assert queries[2] <= queries[1] + 2
    assert "Alignment: misaligned" in nodes
    assert any(children[150].digest in url for url in nodes.values())
    (folded,) = (title for title, url in nodes.items() if url.endswith("?open=sessions"))
    assert folded.startswith("192 more sessions: 192 stored")
    assert sum("/sessions/" in url for url in drawn(reader, commit, "?open=sessions").values()) == 200
    whole = reader.get(f"/subjects/{commit}/graph/full/?export=json").json()
    assert sum(node["kind"] == "session" for node in whole["nodes"]) == 200


def test_sessions_that_name_each_other_as_parent_are_both_drawn(portal):
    one = a_run()
    other = a_run(parent=one)
    one.log["parentSessionId"] = other.log["sessionId"]
    assert sum("/sessions/" in url for url in drawn(portal.pages("auditor"), portal.commit(one, other)).values()) == 2


def test_a_commit_is_drawn_with_what_its_session_had_begun_by_then(portal):
    def sessions(commit):
        return {url.split("/sessions/")[1][:64] for url in drawn(reader, commit).values() if "/sessions/" in url}

    parent, reader = a_run(), portal.pages("auditor")
    early, first_snapshot = Run(parent.end, parent=parent).prompt("Commit it."), parent.digest
    first = portal.commit(parent)
    late = Run(parent.end + timedelta(minutes=5), parent=parent).prompt("Test it.")
    second = portal.commit(parent.event("afterAgentResponse", seconds=600, text="Done."))
    second_snapshot = parent.digest
    portal.take(early.data, late.data, parent.reply("Anything else?").data)
    assert sessions(first) == {first_snapshot, early.digest}
    assert sessions(second) == {second_snapshot, early.digest, late.digest}


def test_a_subagent_that_began_just_after_the_commit_has_no_part_in_it(portal):
    parent, reader = a_run(), portal.pages("auditor")
    first = portal.commit(parent, custom={"change": {"digest": {"sha256": "c" * 64}}})
    soon, later = (Run(parent.end + timedelta(seconds=wait), parent=parent).prompt("Test it.") for wait in (10, 600))
    second = portal.commit(parent.event("afterAgentResponse", seconds=900, text="Done."))
    portal.take(soon.data, later.data)
    assert not any("Subagent" in title for title in drawn(reader, first))
    page = reader.get(f"/sessions/{later.digest}/").text
    assert second in page and first not in page


def test_a_base_with_no_evidence_is_no_link(portal):
    commit = portal.commit(custom={"baseCommit": {"digest": {"gitCommit": "b" * 40}}})
    assert drawn(portal.pages("auditor"), commit)["Base bbbbbbbbbb: no evidence"] is None
