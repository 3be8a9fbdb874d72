"""What only a hook can know of a session: who runs which harness, how, and with which servers. No dependencies."""

import json
import zlib
from pathlib import Path

from apeportal import __version__
from evidence.collector.harnesses import HARNESSES
from evidence.collector.launch import Launch, harness_version, is_attended, launch_of
from evidence.collector.mcp import configured_servers, without_versions
from evidence.collector.state import RecordedRepository, locate, replace_file

# The sources of a SessionStart at which a harness has just read its settings.
STARTS = ("startup", "new")


def _running_facts(harness: str, launch: Launch, payload: dict, repository: RecordedRepository, project: Path) -> dict:
    """A process keeps the files that it started with, while those on disk may be updated."""
    kept = repository.sessions / f"{launch.pid}-{zlib.crc32(launch.started.encode()):08x}.launch"
    if kept.exists() and payload.get("source") not in STARTS:
        return json.loads(kept.read_bytes())
    servers = configured_servers(harness, project, launch)
    facts = {"attended": is_attended(harness, launch)}
    if payload.get("source") not in (*STARTS, "resume") and payload.get("hook_event_name") != "sessionStart":
        return facts | {"mcp_servers": without_versions(servers)}
    found = facts | {"harness_version": harness_version(harness, launch), "mcp_servers": servers}
    replace_file(kept, json.dumps(found).encode())
    return found


def session_facts(harness: str, payload: dict, repository: RecordedRepository, folder: Path) -> dict:
    checkout = locate(folder)
    project = checkout.tree if checkout else folder
    facts: dict = {"collector_version": __version__, "repository": repository.name, "owner": repository.owner}
    if launch := launch_of(harness):
        facts |= _running_facts(harness, launch, payload, repository, project)
    else:
        facts["mcp_servers"] = configured_servers(harness, project)
    if harness == "cursor":
        facts["harness_version"] = payload.get("cursor_version")
        if payload.get("is_background_agent"):
            facts["attended"] = False
    if harness == "copilot-cli":  # most of its payloads do not name it
        session = Path(payload.get("parent_agent_id") or payload["session_id"]).name
        facts["transcript"] = str(HARNESSES[harness].folder / "session-state" / session / "events.jsonl")
    return facts
