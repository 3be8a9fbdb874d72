"""Telling that findings in two logs are one and the same."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from evidence.findings.catalogue import Finding
from evidence.formats.logs.events import Event, ParsedLog
from evidence.formats.values import canonical, mapping, sha256, text


class Identity(NamedTuple):
    # Equal where one rule fired on the same event, as in two snapshots. An approval carries by this alone.
    fingerprint: str
    # Also equal for one call as a hook log and a transcript record it, so that it is listed once.
    act: str
    happened_at: datetime | None


def _digests(event: Event) -> tuple[str, str]:
    """Of the whole event and of what it did. Both are empty if it is nested too deeply to write out.

    The record's other fields are left out, since a harness rewrites some as it goes on, or resumes the session.
    """
    try:
        deed = sha256(canonical([event.kind, event.tool, event.call_id, event.text, event.data]))
    except RecursionError:
        return "", ""
    record = mapping(event.source)
    moment = event.at and event.at.isoformat()
    whole = sha256(canonical([deed, moment, event.agent, text(record.get("uuid")), text(record.get("cwd"))]))
    return whole, deed if event.call_id else whole


def identities(session: ParsedLog, findings: Sequence[Finding]) -> list[Identity]:
    """One for each finding. Doing the very same thing again is another finding."""
    digests = {position: _digests(session.events[position]) for position in {finding.event for finding in findings}}
    times: Counter[tuple[str, str]] = Counter()
    found = []
    for finding in findings:
        whole, deed = digests[finding.event]
        times[finding.rule, deed] += 1
        count = times[finding.rule, deed]
        fingerprint, act = (digest and sha256(canonical([finding.rule, digest, count])) for digest in (whole, deed))
        found.append(Identity(fingerprint, act, session.events[finding.event].at))
    return found
