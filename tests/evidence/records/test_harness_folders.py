"""What a harness leaves on disk: compressed logs, a database, side files, and much that is no log."""

import base64
import contextlib
import gzip
import io
import json
import sqlite3
import tarfile

import pytest
from backports import zstd

from apeportal import cli
from evidence.formats import json_records, packing
from evidence.formats.logs import side_files
from evidence.formats.logs.readers import read_log
from evidence.formats.values import sha256
from evidence.records import reindex
from evidence.records.models import Envelope, Log
from evidence.records.sessions import outlines
from reviews.retention.holds import held, kept_from_expiry
from tests import log_samples as samples
from tests.log_samples import SAMPLES, claude_row, lines, tool_result, tool_use
from tests.portal import a_run
from tests.reviews.retention.officers import Officers, state

NAME = "Orla Vantongeren"
ROLLOUT = lines(*SAMPLES["codex"]).replace(samples.PRINTED.encode(), f"Sent to {NAME}.".encode())
OUTPUT = b"id,name\n" + b"1,nobody\n" * 50 + f"2,{NAME}\n".encode()


def opencode_database(words=NAME, **more_tables):
    """With pages so small that a long text is cut many times."""
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("PRAGMA page_size = 512")
        tables = {
            "session": [{"id": "s1", "parent_id": None, "version": "1.2.3"}, {"id": "s2", "parent_id": "s1"}],
            "message": [
                {"id": m["info"]["id"], "session_id": "s1", "data": json.dumps(m["info"])}
                for m in samples.OPENCODE_MESSAGES
            ],
            "part": [
                {
                    "id": f"p{n}",
                    "message_id": message["info"]["id"],
                    "data": json.dumps(part).replace(samples.PRINTED, words),
                }
                for message in samples.OPENCODE_MESSAGES
                for n, part in enumerate(message["parts"])
            ],
        }
        for table, rows in (tables | more_tables).items():
            database.execute(f"CREATE TABLE {table} ({', '.join(rows[0])})")
            for row in rows:
                database.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
        return database.serialize()


def in_two_frames(data):
    return zstd.compress(data[:100]) + zstd.compress(data[100:])


PACKED = {
    "zstd": zstd.compress(ROLLOUT),
    "zstd in two frames": in_two_frames(ROLLOUT),
    "gzip": gzip.compress(ROLLOUT),
    "both": gzip.compress(zstd.compress(ROLLOUT)),
    "database": opencode_database(f"{'filler ' * 200}Sent to {NAME}."),
}


@pytest.mark.parametrize("packing_", PACKED)
def test_a_packed_log_keeps_its_digest_and_is_read_searched_and_redacted_by_its_content(portal, packing_):
    data = PACKED[packing_]
    digest, officers = sha256(data), Officers(portal)
    if packing_ == "gzip":
        assert portal.api("ci", "collector").put(f"logs/{digest}/", data, "application/gzip").status_code == 201
    else:
        assert portal.command("import", portal.registry({"log": data}))["logs"]["new"] == 1
    assert officers.first.get(f"logs/{digest}/").content == data
    assert portal.command("grep", NAME.upper())["logs"] == [digest]
    assert [hit["logs"] for hit in portal.command("impact", "--package", "left-pad")["results"]] == [[digest]]
    assert samples.ANSWERED in portal.pages("auditor").get(f"/sessions/{digest}/").text
    assert portal.command("audit")["problems"] == []
    number = officers.propose(mentions=[NAME])
    assert officers.choose(number, choices={digest: "redact"}).status_code == 200
    (done,) = officers.approve(number, floor_ground="They asked.")["logs"]
    copy = read_log(officers.first.get(f"logs/{done['redacted_copy']}/").content)
    assert any(event.text.endswith("Sent to [redacted].") for event in copy.events)
    assert (state(data), portal.command("grep", NAME)["logs"]) == ("redacted", [])


def test_a_term_is_found_where_a_databases_pages_cut_it(portal):
    term = "".join(f"{n:03}" for n in range(60))
    data = next(
        data for n in range(0, 600, 50) if term.encode() not in (data := opencode_database("x" * n + term + "y" * 900))
    )
    portal.take(data)
    assert portal.command("grep", term)["logs"] == [sha256(data)]


@pytest.mark.parametrize("compress", [gzip.compress, in_two_frames])
def test_a_cut_compressed_log_is_read_up_to_the_cut(compress):
    whole = lines(*(claude_row("user", f"Prompt {n**7}", str(n)) for n in range(3000)))
    session = read_log(compress(whole)[:-3000])
    assert (session.format, session.events[-1].text) == ("claude-code", packing.DAMAGED.decode().strip())
    assert session.unreadable_records


def test_the_limits_are_those_of_the_content(portal):
    compressor = zstd.ZstdCompressor()
    bomb = b"".join([*(compressor.compress(bytes(2**20)) for _ in range(301)), compressor.flush()])
    assert len(bomb) < json_records.LARGEST_FILE // 10_000
    (rejected,) = portal.take(bomb).rejected
    assert rejected.reason == "Unpacked, it is over the limit of 300 MB for one file."
    crowded = zstd.compress(b"{}\n" * 2_000_001)
    answer = portal.api("ci", "collector").put(f"logs/{sha256(crowded)}/", crowded, "application/zstd")
    assert (answer.status_code, "2,000,000 lines" in answer.text, Log.objects.count()) == (413, True, 0)


def claude_folder(session_id="s1"):
    preview = "<persisted-output>\nOutput too large (61KB). Full output saved to: /b1.txt\n\n"
    preview += "Preview (first 2KB):\nid,name\n1,nobody\n"
    rows = [
        claude_row("assistant", tool_use("Bash", command="cat all.csv"), "1"),
        claude_row("user", tool_result(preview), "2"),
    ]
    return {f"{session_id}.jsonl": lines(*rows), f"{session_id}/tool-results/b1.txt": OUTPUT}


def test_a_side_file_is_searched_held_and_erased_with_its_session(portal):
    files, officers = claude_folder() | {"s1/tool-results/b2.json": b'[{"type": "text"}]'}, Officers(portal)
    transcript, output, other = map(sha256, files.values())
    assert portal.command("import", portal.registry(files))["rejected"] == []
    assert portal.command("grep", NAME)["logs"] == [output]
    assert "1,nobody" in portal.pages("auditor").get(f"/sessions/{output}/").text
    portal.command("reindex")
    assert portal.command("audit")["problems"] == []
    (outline, *_) = outlines(portal.workspace, Log.objects.all()).values()
    assert [recording.label for recording in outline.recordings] == ["Transcript", "Side file", "Side file"]
    hold = officers.hold(logs=[transcript])
    assert officers.kept_by(officers.propose(logs=[output]))[output] == "hold"
    officers.release(hold)
    number = officers.propose(logs=[transcript])
    choices = {log["digest"]: log["choice"] for log in officers.read(number)["logs"]}
    assert choices == {transcript: "erase", output: "erase", other: "keep"}  # the transcript shows nothing of the other
    officers.approve(number, floor_ground="They asked.")
    assert (state(OUTPUT), portal.command("grep", NAME)["logs"]) == ("erased", [])


def test_a_side_file_that_two_sessions_wrote_is_kept_for_either(portal):
    second = lines(claude_row("user", "List them again.") | {"sessionId": "s2"})
    portal.command("import", portal.registry(claude_folder()))
    portal.command("import", portal.registry({"s2.jsonl": second, "s2/tool-results/c.txt": OUTPUT}))
    officers, output = Officers(portal), Log.objects.get(is_loose=True)
    first = Log.objects.get(claimed_id=output.parent_id)
    assert (output.parent_id, kept_from_expiry(portal.workspace, [first, output])) == ("s1", {output})
    assert held(portal.workspace, [first, output]) == set()
    officers.hold(logs=[sha256(second)])
    number = officers.propose(logs=[first.digest])
    assert officers.kept_by(number) == {first.digest: None, output.digest: "hold"}
    officers.approve(number, floor_ground="They asked.")
    assert (state(claude_folder()["s1.jsonl"]), state(OUTPUT)) == ("erased", "present")


def test_a_side_file_that_two_sessions_wrote_is_erased_with_the_later_one_too(portal):
    first, officers = claude_folder(), Officers(portal)
    second = first["s1.jsonl"].replace(b'"s1"', b'"s2"').replace(b'"uuid": "', b'"uuid": "2')
    portal.command("import", portal.registry(first))
    folder = portal.registry({"s2.jsonl": second, "s2/tool-results/c.txt": OUTPUT})
    portal.command("import", folder)
    number = officers.propose(logs=[sha256(second)])

    def choices():
        return {log["digest"]: log["choice"] for log in officers.read(number)["logs"]}

    assert choices() == {sha256(second): "erase", sha256(OUTPUT): "erase"}
    officers.choose(number, choices={sha256(second): "keep"})
    assert set(choices().values()) == {"keep"}
    officers.approve(officers.propose(logs=[sha256(second)]), floor_ground="They asked.")
    assert (state(first["s1.jsonl"]), state(OUTPUT), portal.command("grep", NAME)["logs"]) == ("present", "erased", [])


def test_moving_a_cited_log_among_side_files_hides_nothing(portal):
    forced = lines(claude_row("assistant", tool_use("Bash", command="git push --force origin main")))
    wrapped = side_files.wrapped("s1", OUTPUT)
    portal.command("import", portal.registry({"s1/tool-results/a.txt": forced, "s1/tool-results/b.txt": b"Notes"}))
    portal.take(wrapped)
    verdicts = []
    for data in (forced, b"Notes", wrapped):
        Log.objects.get(digest=sha256(data))
        verdicts.append(portal.gate(portal.commit(sessionsLogs=[{"uri": "a", "digest": {"sha256": sha256(data)}}]))[1])
    assert "force-push" in verdicts[0]
    assert ["log-unreadable" in reasons for reasons in verdicts] == [False, True, False]


def test_an_id_that_only_the_path_gives_outlasts_reindexing(portal):
    child = lines(*SAMPLES["cursor"][:2])
    files = {
        "agent-transcripts/s1/s1.jsonl": lines(*SAMPLES["cursor"]),
        "agent-transcripts/s1/subagents/a1.jsonl": child,
        "tool-outputs/session-s1/shell_1.txt": OUTPUT,
        "hooks.jsonl": lines(*SAMPLES["cursor-hooks"]),
    }
    portal.command("import", portal.registry(files))
    portal.command("reindex")
    assert Log.objects.values("session").distinct().count() == 1
    assert Log.objects.values_list("claimed_id", "parent_id").get(digest=sha256(child)) == ("a1", "s1")


def test_an_import_ends_with_what_was_and_was_not_read(portal, capsys):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(portal.registry({"a.jsonl": ROLLOUT}, "packed"))
    files = claude_folder() | {f"todos/{n}.json": b"[%d]" % n for n in range(40)}
    files |= {
        "cut.jsonl": ROLLOUT[:-9],
        "newer.jsonl": ROLLOUT + lines({"type": "hologram"}),
        "old.tar.gz": archive.getvalue(),
        "opencode.db": opencode_database(account=[{"access_token": "t"}]),
        "opencode.db-wal": packing.SQLITE_JOURNALS[0] + ROLLOUT,
    }
    assert cli.execute(["import", str(portal.registry(files))]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Read 2 codex, 1 side-file, 1 claude-code.",
        "Partly or wholly unreadable: cut.jsonl.",
        "With records that were not understood: newer.jsonl.",
        "Rejected 40 files (todos/0.json, todos/1.json, todos/10.json and 37 more): "
        "It is neither an envelope nor a known log format, and no evidence cites it.",
        "Rejected old.tar.gz: It is a tar archive. Unpack it first.",
        "Rejected opencode.db: This database also holds OpenCode's logins. "
        "Import what `opencode export` writes instead.",
        "Rejected opencode.db-wal: It holds the newest rows of a SQLite database, which lacks them. "
        "Close its program first.",
        "Evidence: 0 new, 0 known. Logs: 4 new, 0 known. Rejected: 43.",
    ]
    coverage = portal.command("impact", "--tool", "Bash")["coverage"]
    assert (coverage["unreadable"], coverage["not_understood"]) == (1, 1)
    assert any("not understood" in gap for gap in coverage["gaps"])


def test_a_call_to_an_unnamed_server_is_a_gap_in_a_search_by_server(portal):
    portal.take(lines(samples.cursor("postToolUse", tool_name="MCP:send_mail", tool_use_id="c1", tool_input={})))
    found = portal.command("impact", "--mcp-server", "mail")
    assert found["results"] or any("server" in gap for gap in found["coverage"]["gaps"])


def test_logs_that_an_earlier_release_indexed_are_a_gap_until_they_are_read_again(portal):
    portal.take(lines(*SAMPLES["codex/script"]))
    Log.objects.update(reader=0, components=[], component_events=[])
    assert portal.command("audit")["problems"] == []
    found = portal.command("impact", "--package", "left-pad")
    assert (found["results"], found["coverage"]["read_earlier"]) == ([], 1)
    reindex.reread_outdated(portal.workspace)
    found = portal.command("impact", "--package", "left-pad")
    assert (len(found["results"]), found["coverage"]["read_earlier"]) == (1, 0)


def test_githubs_answer_gives_its_bundles_and_a_doubled_signature_is_named(portal, capsys):
    envelope = json.loads(portal.producer.sign(portal.statement([a_run()], "a" * 40)))
    bundle = json.dumps({"dsseEnvelope": envelope}, indent=3).encode()
    envelope["signatures"][0]["sig"] = base64.b64encode(envelope["signatures"][0]["sig"].encode()).decode()
    files = {
        "answer.json": b'{"attestations": [{"bundle": %b}]}' % bundle,
        "doubled.json": json.dumps(envelope).encode(),
    }
    folder = portal.registry(files)
    (doubt,) = portal.command("import", folder)["doubts"]
    assert Envelope.objects.get(digest=sha256(bundle)).statement.verified
    assert (doubt["source"], "base64 twice" in doubt["reason"]) == ("doubled.json", True)
    (key := portal.folder / "key.pub").write_text(portal.producer.key.public.pem)
    assert [cli.execute(["verify", str(folder / name), "--key", str(key)]) for name in files] == [0, 1]
    assert "base64 twice" in capsys.readouterr().out


def test_a_server_that_was_called_is_not_shown_as_only_connected(portal):
    settings = {"mcp_servers": [{"name": "mail", "version": "1.0.16"}, {"name": "idle"}]}
    portal.take(data := lines(samples.hook("PreToolUse", tool_name="mcp__mail__send", apeportal=settings)))
    page = portal.pages("auditor").get(f"/sessions/{sha256(data)}/").text
    assert ("1.0.16" in page, page.count("(connected)")) == (True, 1)
