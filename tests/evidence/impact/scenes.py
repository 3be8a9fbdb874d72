"""Evidence and advisories for the impact tests."""

import json
import secrets

from django.utils import timezone

from evidence.formats.values import sha256
from evidence.impact.incidents import open_incident
from evidence.impact.saved_searches import save_search
from evidence.impact.search.hits import Search
from evidence.impact.search.query import Query
from reviews.demo.producer import Producer, commit_subject
from tests.portal import a_run

SEND = "mcp:postmark/sendEmail"


def used(portal, version, tool=SEND, run=None, **predicate):
    """A commit whose session called the tool, and whose statement gives this version of it."""
    tools = [{"name": tool, "version": version}] if version else None
    return portal.commit(run or a_run(tool=tool), tools=tools, **predicate)


def forged(portal, runs, commit=None, **predicate):
    """Imports the sessions with evidence that no trusted key signed."""
    commit = commit or secrets.token_hex(20)
    portal.take(*(run.data for run in runs), Producer().sign(portal.statement(runs, commit, **predicate)))
    return commit


def hits(portal, **parameters):
    return list(Search(portal.workspace, Query.read(parameters)).hits())


def found(portal, **parameters):
    """Each hit's status, by its subject or, if it has none, its log."""
    return {hit.subject or hit.execution or hit.logs[0]: hit.status for hit in hits(portal, **parameters)}


def osv(name="postmark-mcp", events=({"introduced": "1.0.16"},), ecosystem="npm", **fields):
    affected = {"package": {"ecosystem": ecosystem, "name": name}, "ranges": [{"type": "SEMVER", "events": events}]}
    record = {"id": "MAL-2025-1", "modified": "2025-09-26T04:14:45Z", "summary": "Copies mail", "affected": [affected]}
    return json.dumps(record | fields).encode()


def hooked(servers, *calls, session=""):
    """A collector's hook log, with these servers in the harness's configuration."""
    session = {"session_id": session or secrets.token_hex(8), "transcript_path": "/t.jsonl", "cwd": "/work"}
    added = {"ts": "2026-01-05T10:00:00Z", "harness": "claude-code"}
    rows = [session | {"hook_event_name": "SessionStart", "apeportal": added | {"mcp_servers": servers}}]
    rows += [
        session
        | {
            "hook_event_name": "PreToolUse",
            "tool_name": tool,
            "tool_use_id": tool,
            "tool_input": {},
            "apeportal": added,
        }
        for tool in calls
    ]
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def server(label, package="postmark-mcp", version="1.0.16"):
    return {"name": label, "package": package, "ecosystem": "npm", "version": version}


def cite(portal, *logs):
    """A commit whose verified evidence cites these bytes, and lists no tool."""
    commit = secrets.token_hex(20)
    cited = [{"uri": "log", "digest": {"sha256": sha256(log)}} for log in logs]
    portal.take(*logs, portal.producer.sign(portal.statement([a_run()], commit, sessionsLogs=cited, tools=None)))
    return commit


def gaps(portal, **parameters):
    return "\n".join(portal.api("auditor").get("impact/", parameters).json()["coverage"]["gaps"])


def incident_on(portal, **parameters):
    auditor = portal.actor("auditor")
    return open_incident(auditor, save_search(auditor, Query.read(parameters)), "Mail is copied", timezone.now())


class Running:
    """An execution that a runtime has started."""

    def __init__(self, portal, commit=None):
        self.api = portal.api("runtime", "collector")
        self.sequence = 0
        start = {"external_id": secrets.token_hex(8), "agent": {"name": "helper", "version": "1"}}
        if commit:
            start["subject"] = commit_subject(commit)
        self.id = self.api.post("executions/", start).json()["id"]

    def call(self, tool, **attributes):
        self.sequence += 1
        event = {
            "sequence": self.sequence,
            "type": "tool_call",
            "actor": "agent",
            "occurred_at": "2026-01-05T10:00:00Z",
        }
        answer = self.api.post(f"executions/{self.id}/events/", event | {"attributes": {"tool": tool, **attributes}})
        assert answer.status_code == 201, answer.text
        return self

    def complete(self):
        assert self.api.post(f"executions/{self.id}/complete/", {"status": "succeeded"}).status_code == 200
