import http.server
import io
import threading
import zipfile

import pytest

from apeportal.errors import Forbidden, Invalid
from evidence.formats.values import sha256
from evidence.impact.advisories import add_advisories, decide_label, resembling_inventory
from evidence.impact.feeds import read_feed, watch_feed
from evidence.impact.models import Feed, SavedSearch
from reviews.demo.producer import provider
from tests.evidence.impact.scenes import found, hooked, osv, used
from tests.portal import a_run

# For each record: a command with a place for the version, versions that are affected, and versions that are not.
CORPUS = {
    "MAL-2025-47604": ("npx -y postmark-mcp@{}", ["1.0.16", "1.0.100"], ["1.0.15", "1.0.2"]),
    "MAL-2025-41443": ("pnpm add -D nx@{}", ["21.5.0", "20.10.0"], ["21.5.1", "20.1.0"]),
    "MAL-2025-47838": ("npm i @lanyer640/mcp-runcommand-server@{}", ["1.0.0", "1.0.6"], []),
    "MAL-2025-190918": ("yarn add @zapier/mcp-integration@{}", ["3.0.2"], ["3.0.0", "3.0.4"]),
    "MAL-2026-952": ("npm i -g claud-code@{}", ["0.2.1", "latest"], []),
    "MAL-2026-1380": ("npm i -g cline@{}", ["2.3.0"], ["2.2.3", "2.4.0"]),
    "MAL-2025-191788": ("uv pip install MCP_runcmd.server=={}", ["1.0", "2.0.0"], ["1.1"]),
    "MAL-2026-4375": ("npx @citely/mcp-server@{}", [], ["0.9.1", "0.10.0"]),
    "GO-2026-5779": (
        "go run github.com/github/github-mcp-server/cmd/server@v{}",
        ["0.22.0", "1.1.1"],
        ["0.3.0", "1.1.2"],
    ),
    "GO-2025-4179": ("go install github.com/docker/mcp-gateway@v{}", ["0.9.0"], ["0.28.0", "0.100.0"]),
}


def test_each_record_of_the_corpus_gives_the_right_answer(portal, corpus):
    def ran(command):
        return portal.commit(a_run().call("Bash", {"command": command}))

    expected = {}
    for name, (command, affected, clean) in CORPUS.items():
        commits = {version: ran(command.format(version)) for version in affected + clean}
        expected[name] = {commits[version]: "affected" for version in affected}
    ran("npm i -g @anthropic-ai/claude-code && pip install cline==2.3.0")
    portal.commit(a_run(stack=provider("claude-code")))
    expected["MAL-2026-1380"][portal.commit(a_run(stack=provider("Cline", "2.3.0")))] = "affected"
    expected["MAL-2025-47604"][used(portal, "1.0.16")] = "possible"
    expected["GO-2026-5779"][used(portal, "", "mcp__github__get_issue")] = "possible"
    expected["GO-2025-4179"][used(portal, "", "mcp__MCP_DOCKER__search")] = "possible"
    expected["MAL-2025-190918"][used(portal, "3.0.1", "mcp__zapier__send")] = "possible"
    assert {path.stem for path in (corpus / "osv").glob("*-*.json")} == set(CORPUS)
    for name in CORPUS:
        answer = portal.command("impact", "--advisory", corpus / f"osv/{name}.json")
        assert {result["subject"]: result["status"] for result in answer["results"]} == expected[name], name
        assert ("withdrawn" in " ".join(answer["coverage"]["gaps"])) == (name == "MAL-2026-4375")
        portal.command("advisory", "add", corpus / f"osv/{name}.json")
    assert found(portal, advisory="cve-2026-48529") == expected["GO-2026-5779"]
    assert resembling_inventory(portal.workspace).count() == len(CORPUS)


def test_a_file_of_many_records_is_searched_as_one(portal, tmp_path):
    commit = portal.commit(a_run().call("Bash", {"command": "pip install Package_7==1.0.16"}))
    records = (osv(f"package-{number}", ecosystem="PyPI", id=f"X-{number}") for number in range(50))
    (tmp_path / "all.json").write_bytes(b"[%b]" % b",".join(records))
    answer = portal.command("impact", "--advisory", tmp_path / "all.json")
    assert [hit["subject"] for hit in answer["results"]] == [commit]


def test_a_label_is_possible_until_someone_decides(portal):
    bad, _, unknown = used(portal, "1.0.16"), used(portal, "1.0.15"), used(portal, "")
    mail = used(portal, "1.0.17", "mcp:mail/send")
    api = portal.api("auditor")
    assert api.post("advisories/", osv()).status_code == 201
    answer = api.get("impact/?advisory=MAL-2025-1").json()
    assert answer["coverage"]["unconfirmed_labels"] == [{"package": "npm:postmark-mcp", "label": "postmark"}]
    assert {result["subject"]: result["status"] for result in answer["results"]} == {
        bad: "possible",
        unknown: "possible",
    }
    api.post("labels/", {"package": "npm:postmark-mcp", "name": "Postmark", "confirmed": True})
    assert len(api.get("impact/?advisory=MAL-2025-1&status=affected").json()["results"]) == 1
    portal.command("advisory", "label", "postmark-mcp", "mail")
    assert found(portal, advisory="MAL-2025-1") == {bad: "affected", unknown: "possible", mail: "affected"}
    decide_label(portal.operator, "npm:postmark-mcp", "postmark", False)
    assert found(portal, advisory="MAL-2025-1") == {mail: "affected"}


def test_what_the_collector_recorded_outranks_the_label(portal):
    def log(label, package, version, called=True):
        server = {"name": label, "package": package, "ecosystem": "npm", "version": version}
        portal.take(data := hooked([server], *[f"mcp__{label}__send"] * called))
        return sha256(data)

    expected = {
        log("mail", "postmark-mcp", "1.0.16"): "affected",
        log("postmark", "postmark-mcp", "1.0.18"): "affected",
        log("mail", "postmark-mcp", "1.0.16", called=False): "possible",
        log("mail", "postmark-mcp", ""): "possible",
    }
    log("mail", "postmark-mcp", "1.0.15")
    log("postmark", "@activecampaign/postmark", "1.0.16")
    expected[used(portal, "1.0.16", "mcp:mail/send")] = "possible"  # other logs have it under that label
    add_advisories(portal.operator, osv())
    assert found(portal, advisory="MAL-2025-1") == expected


def test_the_later_revision_wins_and_withdrawal_clears(portal):
    early, late = (used(portal, version, "mcp:postmark-mcp/send") for version in ("1.0.15", "1.0.16"))
    revised = osv(events=[{"introduced": "1.0.15"}], modified="2025-09-27T00:00:00Z")
    counts = [add_advisories(portal.operator, data) for data in (osv(), revised, osv(), revised)]
    assert [(added.new, added.revised, added.known) for added in counts] == [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 1)]
    assert found(portal, advisory="mal-2025-1") == {early: "affected", late: "affected"}
    add_advisories(portal.operator, osv(modified="2025-10-01T00:00:00Z", withdrawn="2025-10-01T00:00:00Z"))
    assert found(portal, advisory="MAL-2025-1") == {}


def test_a_zip_that_cannot_be_unpacked_within_a_limit_is_refused(portal):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.json", osv())
    with pytest.raises(Invalid, match="other than deflate"):
        add_advisories(portal.operator, packed.getvalue())


def test_a_zip_gives_its_good_records_and_names_the_bad(portal):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("good.json", b"\xef\xbb\xbf" + osv(summary="nul \x00 \ud800", details="\ud800"))
        archive.writestr("bad.json", osv(events=[{"introduced": "soon"}], id="MAL-2025-2"))
        archive.writestr("README", "not a record")
    answer = portal.api("auditor").post("advisories/", file.getvalue(), "application/zip").json()
    assert (answer["advisories"], answer["refused"]) == (["MAL-2025-1"], 1)
    assert answer["refusals"][0].startswith("bad.json: MAL-2025-2: The range")
    pages = portal.pages("reviewer")
    assert "MAL-2025-1" in pages.get("/impact/advisories/?q=postmark").text
    assert "&gt;=1.0.16" in pages.get("/impact/advisories/1/").text
    assert portal.api("reviewer").post("advisories/", osv()).status_code == 403
    for data in (b"", b"[]", b"{}", b"PK\x03\x04", osv()[:-9]):
        assert portal.api("auditor").post("advisories/", data).status_code == 400


@pytest.fixture
def feed():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            etag = f'"{sha256(server.body)}"'
            server.statuses.append(404 if not server.body else 304 if self.headers["If-None-Match"] == etag else 200)
            self.send_response(server.statuses[-1])
            self.send_header("ETag", etag)
            self.end_headers()
            self.wfile.write(server.body * (server.statuses[-1] == 200))

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.statuses, server.url = osv(), [], f"http://127.0.0.1:{server.server_port}/osv.json"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_a_watched_feed_saves_a_search_for_what_hits(portal, feed):
    used(portal, "1.0.16")
    with pytest.raises(Forbidden):
        watch_feed(portal.actor("auditor"), feed.url)
    with pytest.raises(Invalid):
        watch_feed(portal.operator, "osv.json")
    portal.command("advisory", "watch", feed.url)
    read_feed(Feed.objects.get())
    feed.body = osv("left-pad", id="MAL-2025-2")
    read_feed(Feed.objects.get())
    saved = SavedSearch.objects.get()
    assert (saved.query, saved.possible, saved.differences.get().new) == ({"advisory": "MAL-2025-1"}, 1, 1)
    feed.body = b""
    saved.delete()
    portal.commit(a_run().call("Bash", {"command": "npm i left-pad@1.3.0"}))
    read_feed(Feed.objects.get())
    assert SavedSearch.objects.get().query == {"advisory": "MAL-2025-2"}
    assert feed.statuses == [200, 304, 200, 404]
    assert "status 404" in portal.pages("admin").get("/impact/advisories/").text
