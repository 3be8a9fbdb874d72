"""The ways in which a search could wrongly reassure an auditor."""

import json
import secrets
import uuid
from datetime import UTC, datetime

from evidence.impact.advisories import add_advisories
from evidence.impact.saved_searches import rerun, save_search
from evidence.impact.search.query import Query
from evidence.records.keys import trust_key
from reviews.demo.producer import Producer, Run
from tests.evidence.impact.scenes import found, hooked, osv, used
from tests.log_samples import ANSWERED, GEMINI_HEADER, SAMPLES, lines
from tests.portal import a_run
from tests.reviews.retention.officers import Officers


def ran(portal, command, at=None):
    return portal.commit((Run(at) if at else a_run()).call("Bash", {"command": command}))


def test_no_hits_comes_with_what_could_not_be_searched(portal):
    portal.commit(erased := a_run(400))
    Officers(portal).erase(erased)
    portal.take(portal.producer.sign(portal.statement([a_run()], secrets.token_hex(20))))
    page = portal.pages("auditor").get("/impact/", {"mcp_server": "postmark", "versions": ">=1.0.16"}).text
    for words in ("does not prove", "The newest arrived", "1 erased", "1 cited log is missing", "?state=missing"):
        assert words in page
    assert found(portal, tool="Read", versions=">=1").popitem()[1] == "possible"


def test_logs_and_install_commands_count_where_the_evidence_lists_no_tool(portal):
    called, installed = portal.commit(a_run(tool="mcp__postmark-mcp__send")), ran(portal, "npm i postmark-mcp")
    assert found(portal, package="npm:postmark-mcp") == {called: "affected", installed: "affected"}


def test_never_called_is_not_safe(portal):
    installed = ran(portal, "npm install nx@21.5.0")
    portal.take(hooked([{"name": "builds", "package": "nx", "ecosystem": "npm", "version": "21.5.0"}]))
    statuses = found(portal, package="npm:nx@21.5.0")
    assert (statuses.pop(installed), list(statuses.values())) == ("affected", ["possible"])


def test_exposure_starts_with_use_and_follows_numbers_and_exact_names(portal):
    before = datetime(2025, 9, 18, tzinfo=UTC)
    add_advisories(portal.operator, osv("claud-code", published="2025-09-26T00:00:00Z"))
    early = ran(portal, "npm i claud-code@1.0.100", before)
    for command in ("npm i claud-code@1.0.2", "npm i claude-code@1.0.100"):
        ran(portal, command, before)
    assert found(portal, advisory="MAL-2025-1") == {early: "affected"}


def test_a_search_follows_an_advisory_that_gains_a_version_and_is_then_withdrawn(portal):
    def revised(hour, versions, **fields):
        affected = [{"package": {"ecosystem": "npm", "name": "zap"}, "versions": versions}]
        add_advisories(portal.operator, osv(affected=affected, modified=f"2025-11-24T{hour}:00:00Z", **fields))
        saved = rerun(save_search(portal.operator, Query("advisory", "MAL-2025-1")))
        return saved.affected, list(saved.differences.order_by("pk").values_list("new", "gone"))

    for version in ("3.0.1", "3.0.2"):
        ran(portal, f"npm i zap@{version}")
    assert revised(16, ["3.0.1"]) == (1, [])
    assert revised(20, ["3.0.1", "3.0.2"]) == (2, [(1, 0)])
    assert revised(23, ["3.0.1", "3.0.2"], withdrawn="2025-11-24T23:00:00Z") == (0, [(1, 0), (0, 2)])
    unclear = portal.api("auditor").post("advisories/", osv(modified="25/11/2025"))
    assert (unclear.status_code, '"modified" is not a time' in unclear.json()["detail"]) == (400, True)


def test_what_a_stolen_key_signed_can_be_found(portal, monkeypatch):
    laptop, commit = Producer(), secrets.token_hex(20)
    trust_key(portal.operator, "laptop", laptop.key.public.pem.encode())
    portal.take((run := a_run()).data, laptop.sign(portal.statement([run], commit)))
    used(portal, "1.0.16")
    assert found(portal, signer="laptop") == {commit: "affected"}
    monkeypatch.setattr("evidence.impact.search.sql.FEW", 1)  # as for a key that signed very much
    assert found(portal, signer="laptop", repository="shop/*") == {commit: "affected"}


def test_a_cut_trace_and_a_gemini_subagent_are_searched(portal):
    trace, parent_id = json.dumps(SAMPLES["otlp/openinference"][0]).encode(), str(uuid.uuid4())
    (parent := a_run()).log["sessionId"] = parent_id
    commit = portal.commit(parent)
    call = {"id": "1", "type": "gemini", "toolCalls": [{"id": "c", "name": "deploy", "status": "success"}]}
    child = lines(GEMINI_HEADER | {"sessionId": "helper", "kind": "subagent"}, call)
    files = {"cut.json": trace[: trace.index(ANSWERED.encode())], f"chats/{parent_id}/helper.jsonl": child}
    assert portal.command("import", portal.registry(files))["rejected"] == []
    portal.command("reindex")
    assert list(found(portal, tool="bash").values()) == ["affected"]
    assert found(portal, tool="deploy")[commit] == "possible"
