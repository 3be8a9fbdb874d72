"""Telling that findings in two logs are one and the same."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import PurePosixPath
from typing import NamedTuple

from evidence.findings.catalogue import Finding
from evidence.formats.logs.calls import command_of, edits_of, paths_read
from evidence.formats.logs.events import Event, EventKind, ParsedLog
from evidence.formats.values import canonical, mapping, sha256, text


class Identity(NamedTuple):
    # Equal where one rule fired on the same event, as in two snapshots. An approval carries by this alone.
    fingerprint: str
    # Also equal for one call as a hook log and a transcript record it, so that it is listed once.
    act: str
    happened_at: datetime | None


def _deed(session: ParsedLog, event: Event) -> list[object]:
    """What an agent did, in words that its hook log and its transcript share. Empty where there are none.

    Claude Code gives a call the same id, name and arguments in both, which the others do not.
    """
    if event.call_id and not session.format.startswith(("codex", "copilot", "gemini")):
        return []
    edits = [(PurePosixPath(edit.path).name, edit.old.strip(), edit.new.strip()) for edit in edits_of(event)]
    done = event.text.strip() if event.kind == EventKind.REPLY else command_of(event) or edits or paths_read(event)
    agent = event.agent or session.agent_id or session.session_id
    return [event.kind, agent, done] if done and agent else []


def _digests(session: ParsedLog, event: Event) -> tuple[str, str, str]:
    """Of the whole event, of its content, and of what it did. All are empty if it is nested too deeply to write out.

    The record's other fields are left out, since a harness rewrites some as it goes on, or resumes the session.
    """
    try:
        content = sha256(canonical([event.kind, event.tool, event.call_id, event.text, event.data]))
    except RecursionError:
        return "", "", ""
    record = mapping(event.source)
    moment = event.at and event.at.isoformat()
    whole = sha256(canonical([content, moment, event.agent, text(record.get("uuid")), text(record.get("cwd"))]))
    content = content if event.call_id else whole
    return whole, content, sha256(canonical(deed)) if (deed := _deed(session, event)) else content


def identities(session: ParsedLog, findings: Sequence[Finding]) -> list[Identity]:
    """One for each finding. Doing the very same thing again is another finding."""
    positions = {finding.event for finding in findings}
    digests = {position: _digests(session, session.events[position]) for position in positions}
    contents: Counter[tuple[str, str]] = Counter()
    deeds: Counter[tuple[str, str]] = Counter()
    found = []
    for finding in findings:
        rule = finding.rule
        whole, content, deed = digests[finding.event]
        contents[rule, content] += 1
        deeds[rule, deed] += 1
        fingerprint = whole and sha256(canonical([rule, whole, contents[rule, content]]))
        act = deed and sha256(canonical([rule, deed, deeds[rule, deed]]))
        found.append(Identity(fingerprint, act, session.events[finding.event].at))
    return found
