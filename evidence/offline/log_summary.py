"""What `apeportal inspect` says about a log. The log is parsed in a budget helper, which loads this module."""

from pathlib import Path

from apeportal.core import budget
from apeportal.errors import Invalid
from evidence.findings.scan import findings_of
from evidence.formats.components import Kind, Use
from evidence.formats.json_records import refuse_oversize
from evidence.formats.logs import side_files
from evidence.formats.logs.events import ParsedLog
from evidence.formats.logs.places import place, session_of_side_file
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log
from evidence.formats.packing import decompressed
from evidence.formats.values import Json, sha256, timestamp


def _versioned(session: ParsedLog, kind: Kind) -> list[Json]:
    found = dict.fromkeys((c.name, c.version) for c in session.components if c.kind == kind and c.use == Use.USED)
    return [{"name": name, "version": version or None} for name, version in found]


def describe(session: ParsedLog) -> Json:
    called = session.names(Kind.MCP_SERVER)
    start, end = session.period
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
        "skills": sorted(session.names(Kind.SKILL)),
        "plugins": _versioned(session, Kind.PLUGIN),
        "instruction_files": sorted(session.names(Kind.CONTEXT)),
        "guessed": [{"kind": c.kind, "name": c.name} for c in session.components if c.use == Use.GUESSED],
        "subagents": list(agents),
        "tool_calls": session.tool_calls,
        "tokens": session.tokens or None,
        "events": len(session.events),
        "unreadable_records": session.unreadable_records,
        "unknown_records": session.unknown_records,
        "remarks": session.remarks,
        "findings": [
            {
                "rule": finding.rule,
                "event": finding.event,
                "message": finding.message,
                "chain": [link._asdict() for link in finding.chain],
            }
            for finding in findings_of(session)
            if finding.serious
        ],
    }


def _describe_bytes(data: bytes, path: str) -> Json | None:
    session = read_log(data)
    if session.format == UNKNOWN_FORMAT and (parent_id := session_of_side_file(path)):
        session = read_log(side_files.wrapped(parent_id, data))
    place(session, path)
    return None if session.format == UNKNOWN_FORMAT else describe(session)


def summarise_file(path: Path) -> Json:
    refuse_oversize(path.stat().st_size, str(path))
    data = path.read_bytes()
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Invalid(f"{path} is UTF-16. Save it as UTF-8.")
    described = budget.run(_describe_bytes, decompressed(data), path.absolute().as_posix())
    if described is None:
        raise Invalid(f"{path} is {'in no known log format' if data.strip() else 'empty'}.")
    if (newest := path.with_name(f"{path.name}-wal")).is_file() and newest.stat().st_size:
        described["remarks"].append(
            f"Its newest rows are in {newest.name}, and were not read. Close its program first."
        )
    return {"digest": sha256(data)} | described
