import base64
import html
import re

import pytest

from apeportal.trail.models import Entry
from evidence.formats.values import sha256
from evidence.records.models import Log
from tests.log_samples import ASKED, COMMAND, SAMPLES, WITHOUT_PROMPT, claude_row, lines, tool_result, tool_use
from tests.portal import a_run

TOKEN = "ghp_" + "a1" * 18
PEM = "-----BEGIN PRIVATE KEY-----\n" + "QUJDREVGR0hJSktMTU5PUFFS\n" * 60 + "-----END PRIVATE KEY-----"


@pytest.fixture
def reader(portal):
    return portal.pages("auditor")


def held(portal, data):
    assert portal.take(data).rejected == []
    return f"/sessions/{sha256(data)}/"


def positions(response):
    return [int(found) for found in re.findall(r'data-event="(\d+)"', response.text)]


def buttons(response, kind):
    return [html.unescape(url) for url in re.findall(f'class="{kind}" hx-post="([^"]+)"', response.text)]


def test_every_format_has_a_page(portal, reader):
    for layout, rows in SAMPLES.items():
        page = reader.get(held(portal, lines(*rows))).text
        assert ASKED in page or layout in WITHOUT_PROMPT
        assert f'<div class="text command">{COMMAND}</div>' in page


def test_odd_names_are_stored_and_shown(portal, reader):
    tool, version = "T\x00\ud800" + "x" * 5000 + "END", "1.0\nbanner\n\nof\nlines"
    data = lines(claude_row("assistant", tool_use(tool), message={"model": "m\x00"}, version=version, cwd="\udfff"))
    page = reader.get(path := held(portal, data)).text
    assert "T&lt;U+0000&gt;&lt;U+D800&gt;xxx" in page
    assert "full name" in page
    assert "[left out]" in page
    assert reader.get(f"{path}?download").content == data
    assert "claude-code" in reader.get("/sessions/").text


def test_markup_stays_text_and_unreadable_parts_are_shown(portal, reader):
    markup = "<img src=x onerror=alert(1)>"
    rows = lines(
        claude_row("user", markup), claude_row("assistant", tool_use(markup, **{markup: markup})), {"type": markup}
    )
    page = reader.get(held(portal, rows + b'{"cut": "<img src=x')).text
    assert "<img src=x" not in page
    assert "1 part of this log could not be read" in page
    assert "Unknown record" in page


def test_a_call_has_its_diff_result_and_duration(portal, reader):
    edit = tool_use("Edit", file_path="a.py", old_string="same\nold", new_string="same\nnew")
    failure = claude_row("user", tool_result("No such file.", is_error=True), timestamp="2026-03-01T10:00:02.5Z")
    response = reader.get(held(portal, lines(claude_row("assistant", edit), failure)))
    assert re.findall(r'class="line (\w+)">. (\w+)', response.text) == [
        ("kept", "same"),
        ("removed", "old"),
        ("added", "new"),
    ]
    assert positions(response) == [0]
    assert all(shown in response.text for shown in ("No such file.", "2.5 s", " failed"))


def test_interleaved_subagents_are_nested_under_their_calls(portal, reader):
    def relayed(agent):
        data = {"agentId": agent, "message": claude_row("assistant", f"From {agent}.")}
        return {"type": "progress", "parentToolUseID": agent, "data": data}

    calls = [claude_row("assistant", tool_use("Task", agent)) for agent in "ab"]
    parent = held(portal, lines(*calls, *map(relayed, "abab")))
    child = held(portal, lines(claude_row("user", "Look.", isSidechain=True, agentId="a")))
    assert positions(reader.get(parent)) == [0, 2, 4, 1, 3, 5]
    assert f"{child}timeline/" in reader.get(parent).text
    assert parent in reader.get(child).text


def test_a_long_log_opens_at_any_event_and_its_pieces_cover_it(portal, reader):
    run = a_run()
    for number in range(100):
        run.call("Grep" if number % 2 else "Read", {"pattern": f"Jürgen {number}"})
    path = held(portal, run.data)
    opened = reader.get(f"{path}?event=151")
    assert re.search(r'data-event="150"[^>]*aria-current', opened.text)
    assert len(positions(opened)) <= 40
    rows = f"{path}timeline/rows/"
    assert [p for start in (0, 40, 80) for p in positions(reader.post(f"{rows}?start={start}"))] == [
        0,
        1,
        3,
        *range(4, 204, 2),
    ]
    assert positions(reader.post(rows, {"kind": "conversation"})) == [0, 3]
    assert positions(reader.post(rows, {"q": "JÜRGEN 9", "tool": "Grep"})) == [22, 186, 190, 194, 198, 202]
    assert "no such event" in reader.get(f"{path}?event=204").text
    assert Entry.objects.filter(action="log.read").count() == 1


def test_a_huge_event_comes_in_pieces_that_add_up(portal, reader):
    output = "line\n" * 3000 + "#" * 250_000 + " needle " + "#" * 5000
    path = held(portal, a_run().call("Bash", {"command": "make"}, output).data)
    response = reader.get(path)
    assert len(response.content) < 50_000
    shown = re.findall(r'class="text output">([^<]*)', response.text)[-1]
    while more := buttons(response, "more"):
        response = reader.post(more[0])
        shown += response.text.partition("<button")[0]
    assert shown == output
    assert "<mark>needle</mark>" in reader.post(f"{path}timeline/rows/", {"q": "needle"}).text


def test_secrets_are_masked_everywhere_until_revealed(portal, reader):
    run = a_run().call("Bash", {"command": f"login {TOKEN}", "description": TOKEN}, PEM)
    run.log["timeline"][0]["prompt"] = f"Use {TOKEN}"
    path = held(portal, run.call("Edit", {"file_path": "k", "old_string": PEM, "new_string": ""}).data)
    page = reader.get(path)
    views = [page, reader.get(f"{path}timeline/text/?event=4"), reader.get("/sessions/")]
    views += [reader.post(f"{path}timeline/rows/", {"q": "QUJD"}), *map(reader.post, buttons(page, "more"))]
    assert [view.status_code for view in views if "a1a1" not in view.text and "REVGR0" not in view.text] == [200] * len(
        views
    )
    assert reader.get(reveal := buttons(page, "secret")[0]).status_code == 400
    assert TOKEN in reader.post(reveal).text
    assert Entry.objects.get(action="log.reveal").details == {"event": 0, "kind": "github-token"}


def test_a_runtimes_report_shows_its_attributes_and_awaits_no_result(portal, reader):
    reported = {"attributes": {"region": "north"}}
    run = a_run().event("preToolUse", tool_name="pay", tool_version="2.7", text="Called pay.", reported=reported)
    page = reader.get(held(portal, run.event("error", text="It broke.", failed=True, reported={}).data)).text
    assert all(shown in page for shown in ("region: north", "It broke.", "2.7"))
    assert not any(absent in page for absent in ("no result recorded", "No findings", "Unknown record"))


def test_only_plain_images_are_served(portal, reader):
    source = {"data": base64.b64encode(b"pixels").decode()}
    images = [{"type": "image", "source": source | {"media_type": kind}} for kind in ("image/png", "image/svg+xml")]
    path = held(portal, lines(claude_row("user", images)))
    assert reader.get(f"{path}images/0/0/").content == b"pixels"
    assert [reader.get(f"{path}images/{place}/").status_code for place in ("1/0", "0/1", "9/0")] == [400, 404, 404]


def test_no_piece_of_a_log_is_given_to_one_who_may_not_read_it(portal, reader):
    path = held(portal, lines(*SAMPLES["claude-code"]))
    pieces = ["?download", "timeline/", "timeline/rows/", "timeline/overview/", "timeline/text/?event=0", "images/0/0/"]

    def statuses(client):
        return {client.get(path + piece).status_code for piece in pieces}

    assert ASKED in reader.get(path).text
    assert statuses(portal.pages("collector")) == {403}
    assert statuses(portal.another_workspace().pages("outsider", "auditor")) == {404}
    Log.objects.update(restricted=True)
    assert statuses(reader) == {403}
    assert ASKED not in reader.get(path).text + reader.get("/sessions/").text
    Log.objects.update(state="erased", key=None)
    assert statuses(reader) == {410}
    assert "This log was erased" in reader.get(path).text


def test_a_subagents_words_that_only_its_history_holds_are_found_once(portal, reader):
    said, unrelayed = (
        claude_row("assistant", [{"type": "text", "text": words}]) for words in ("A quince.", "A medlar.")
    )
    history = [said | {"uuid": "copy"}, unrelayed | {"uuid": "other"}]
    progress = {
        "type": "progress",
        "data": {"agentId": "a1", "message": said | {"uuid": "first"}, "normalizedMessages": history},
    }
    address = held(portal, lines(claude_row("user", "Look."), progress, progress))
    for word in ("quince", "medlar"):
        assert reader.post(f"{address}timeline/rows/", {"q": word}).text.count(f"<mark>{word}</mark>") == 1


def test_a_download_is_named_by_its_format(portal, reader):
    transcript, document = lines(claude_row("user", "Look."), claude_row("assistant", "Seen.")), a_run().data
    for data, name in ((transcript, r"claude-code-[\d-]{10}-{}\.jsonl"), (document, r"ape-[\d-]{10}-{}\.json")):
        disposition = reader.get(held(portal, data) + "?download")["Content-Disposition"]
        assert re.search('"' + name.replace("{}", sha256(data)[:10]) + '"', disposition)
