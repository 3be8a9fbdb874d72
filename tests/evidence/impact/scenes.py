"""Evidence and advisories for the impact tests."""

import json
import secrets

from evidence.impact.search.hits import Search
from evidence.impact.search.query import Query
from reviews.demo.producer import Producer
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
    return {hit.subject or hit.logs[0]: hit.status for hit in hits(portal, **parameters)}


def osv(name="postmark-mcp", events=({"introduced": "1.0.16"},), ecosystem="npm", **fields):
    affected = {"package": {"ecosystem": ecosystem, "name": name}, "ranges": [{"type": "SEMVER", "events": events}]}
    record = {"id": "MAL-2025-1", "modified": "2025-09-26T04:14:45Z", "summary": "Copies mail", "affected": [affected]}
    return json.dumps(record | fields).encode()


def hooked(servers, *calls):
    """A collector's hook log, with these servers in the harness's configuration."""
    session = {"session_id": secrets.token_hex(8), "transcript_path": "/t.jsonl", "cwd": "/work"}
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
