"""Say what a log holds. No database."""

import argparse
from pathlib import Path

from apeportal.commandline import Answer
from apeportal.core import budget
from apeportal.errors import Invalid
from evidence.findings.scan import findings_of
from evidence.formats.components import Kind, Use
from evidence.formats.json_records import refuse_oversize
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log
from evidence.formats.values import Json, sha256, timestamp

LABELS = {"mcp_servers": "MCP servers", "mcp_servers_connected": "Only connected", "guessed": "Not stated, inferred"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=Path, help="a session log or transcript file")


def _versioned(session: ParsedLog, kind: Kind) -> list[Json]:
    found = dict.fromkeys((c.name, c.version) for c in session.components if c.kind == kind and c.use == Use.USED)
    return [{"name": name, "version": version or None} for name, version in found]


def describe(session: ParsedLog) -> Json:
    called, (start, end) = session.names(Kind.MCP_SERVER), session.period
    agents = dict.fromkeys([*session.spawns, *(event.agent for event in session.events if event.agent)])
    return {
        "format": session.format,
        "session_id": (session.parent_id if session.agent_id else session.session_id) or None,
        "agent_id": session.agent_id or None,
        "parent_id": session.parent_id or None,
        "repository": session.repository or None,
        "owner": session.owner or None,
        "started_at": start and timestamp(start),
        "ended_at": end and timestamp(end),
        "harnesses": _versioned(session, Kind.HARNESS),
        "agents": _versioned(session, Kind.AGENT),
        "models": sorted(session.names(Kind.MODEL)),
        "tools": sorted(session.names(Kind.TOOL)),
        "mcp_servers": sorted(called),
        "mcp_servers_connected": sorted(set(session.names(Kind.MCP_SERVER, Use.CONNECTED)) - set(called)),
        "packages": _versioned(session, Kind.PACKAGE),
        "guessed": [{"kind": c.kind, "name": c.name} for c in session.components if c.use == Use.GUESSED],
        "subagents": list(agents),
        "tool_calls": session.tool_calls,
        "tokens": session.tokens or None,
        "events": len(session.events),
        "unreadable_records": session.unreadable_records,
        "remarks": session.remarks,
        "findings": [
            {"rule": finding.rule, "event": finding.event, "message": finding.message}
            for finding in findings_of(session)
            if finding.serious
        ],
    }


def _words(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_words, value))
    if isinstance(value, dict):
        return " ".join(_words(part) for part in value.values() if part)
    return f"{value:,}" if isinstance(value, int) else " ".join(str(value).split())


def _inspect(data: bytes) -> Json | None:
    session = read_log(data)
    return None if session.format == UNKNOWN_FORMAT else describe(session)


def run(args: argparse.Namespace) -> Answer:
    refuse_oversize(args.log.stat().st_size, str(args.log))
    data = args.log.read_bytes()
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Invalid(f"{args.log} is UTF-16. Save it as UTF-8.")
    if (described := budget.run(_inspect, data)) is None:
        raise Invalid(f"{args.log} is {'in no known log format' if data.strip() else 'empty'}.")
    facts: Json = {"digest": sha256(data)} | described
    lines = [
        f"{LABELS.get(name, name.replace('_', ' ').capitalize()):<22}{_words(value)}"
        for name, value in facts.items()
        if name != "findings" and value not in (None, [])
    ]
    lines += ["Finding at event {event}: {message} ({rule})".format(**finding) for finding in facts["findings"]]
    return Answer("\n".join(lines), facts)
