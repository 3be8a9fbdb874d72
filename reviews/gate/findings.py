"""The findings that stand against a case: those of its logs, and of the rest of its sessions up to that point."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from apeportal.db.locks import holds_write_lock
from apeportal.db.prepared import ANY_ID, select
from apeportal.workspaces.models import Workspace
from evidence.findings.catalogue import EDITED_CI, EDITED_FORBIDDEN_FILE, in_words
from evidence.findings.holding import UNKNOWN_FILES, FileState
from evidence.formats.values import EARLIEST, canonical, sha256
from evidence.records.models import Log
from reviews.assessments.actions import effect_of
from reviews.assessments.findings import is_finished, screen_quickly, screenings
from reviews.assessments.models import Finding, Screening
from reviews.gate import contents
from reviews.gate.sessions import Position, SessionLog
from reviews.policies.case import Case, CitedLog, stored_log_ids
from reviews.policies.facts import FindingFact
from reviews.policies.reasons import BasisFinding, Effect, Reason

PENDING = "findings-pending"
REMEDIES = {
    Effect.BLOCK: "Redo the work in a session that does not do this, or have an admin change the rule's effect.",
    Effect.ESCALATE: "Tell the reviewer why the agent did this. One approval settles it for the whole session.",
    Effect.ALERT: "",
}
# Any line of such a file matters, so an approval settles the finding only for the file as it was shown.
WHOLE_FILE_RULES = (EDITED_CI.name, EDITED_FORBIDDEN_FILE.name)


class Standing(NamedTuple):
    finding: Finding
    # The digest and format of the log that it is shown in.
    log: str
    format: str
    effect: str


def _screened(workspace: Workspace, ids: set[int]) -> dict[int, Screening]:
    """These logs' screenings, after finishing the quick ones. No log is read under the write lock."""
    rows = screenings(workspace, ids)
    if holds_write_lock() or all(map(is_finished, rows.values())):
        return rows
    screen_quickly(workspace, rows.values())
    return screenings(workspace, ids)


def _note_screening(case: Case, log: CitedLog | SessionLog, screening: Screening) -> None:
    """Escalates the case unless the log has been checked for findings."""
    name = log.digest[:10]
    message = f"Log {name} could not be checked for findings."
    remedy = "`apeportal audit` says whether the stored log is damaged."
    if is_finished(screening):
        if isinstance(log, CitedLog):
            log.over_budget = screening.over_budget
        elif screening.over_budget:
            remedy = "A reviewer must download the log and read it."
            case.reasons.append(Reason("log-unreadable", Effect.ESCALATE, message, remedy, log.digest))
        return
    if log.state == Log.State.PRESENT:
        case.unscreened.append(log.id)
    if log.state == Log.State.PRESENT and not screening.failed:
        case.is_provisional = True
        message = f"Log {name} is still being checked for findings."
        remedy = "Ask again in a moment."
    case.reasons.append(Reason(PENDING, Effect.ESCALATE, message, remedy, log.digest))


def _first_sightings(
    logs: Iterable[SessionLog], found: dict[int, list[Finding]], effects: dict[str, str]
) -> dict[int, list[Finding]]:
    """By log, the serious findings that no earlier snapshot of its file has. A long session repeats each many times."""
    seen = set()
    firsts = defaultdict(list)
    for log in sorted(logs, key=lambda log: (log.ended_at or EARLIEST, log.events, log.digest)):
        for finding in found[log.id]:
            name = (log.session, log.recording, finding.rule, finding.event, finding.fingerprint, finding.asked)
            if name not in seen and effect_of(effects, finding.rule, finding.asked) != Effect.ALERT:
                seen.add(name)
                firsts[log.id].append(finding)
    return firsts


def _standing(
    case: Case,
    positions: list[Position],
    found: dict[int, list[Finding]],
    firsts: dict[int, list[Finding]],
    effects: dict[str, str],
) -> Iterator[Standing]:
    """Each finding once, in the longest cited log that has it. An alert stays with its own log."""
    fingerprints = set()
    places = set()
    for log in sorted(case.logs, key=lambda log: (-log.summary["events"], log.digest)):
        for finding in found[log.id]:
            places.add((finding.rule, finding.event))
            effect = effect_of(effects, finding.rule, finding.asked)
            if not finding.fingerprint or (log.session, finding.fingerprint, effect) not in fingerprints:
                fingerprints.add((log.session, finding.fingerprint, effect))
                yield Standing(finding, log.digest, log.summary["format"], effect)
    for position in positions:
        for other in position.others:
            for finding in firsts.get(other.id, ()):
                effect = effect_of(effects, finding.rule, finding.asked)
                if finding.fingerprint:
                    is_listed = (other.session, finding.fingerprint, effect) in fingerprints
                else:
                    is_listed = (finding.rule, finding.event) in places
                if not is_listed and position.answers_for(other, finding):
                    fingerprints.add((other.session, finding.fingerprint, effect))
                    yield Standing(finding, other.digest, other.format, effect if case.processes else Effect.ESCALATE)


def _changes(case: Case) -> list[str]:
    return [claims.change.sha256 for claims in case.change_claims if claims.change]


def _matches(workspace: Workspace, cases: Sequence[Case], standing: list[list[Standing]]) -> contents.Matches:
    """What the cases' changes hold of their findings. No change is read under the write lock."""
    wanted: dict[str, list[Finding]] = defaultdict(list)
    for case, own in zip(cases, standing, strict=True):
        if about_content := [one.finding for one in own if one.finding.content_digest]:
            for change in _changes(case):
                wanted[change] += about_content
    if not wanted:
        return {}
    known = contents.stored_matches(workspace, wanted)
    due = contents.unmatched(workspace, wanted, known)
    if due and holds_write_lock():
        unread = {change.digest for change in due}
        for case in cases:
            case.is_provisional = case.is_provisional or not unread.isdisjoint(_changes(case))
    elif due:
        known |= contents.match(workspace, due)
    return known


def _files_holding(case: Case, finding: Finding, matches: contents.Matches) -> tuple[FileState, ...] | None:
    """None if the finding is about content that the case's change does not hold."""
    changes = _changes(case) if finding.content_digest else []
    found = [matches.get((change, finding.content_digest)) for change in changes]
    known = [match for match in found if match and match.commit == case.subject]
    is_read = bool(changes) and len(known) == len(changes)
    if is_read and not any(match.is_held for match in known):
        return None
    if finding.rule not in WHOLE_FILE_RULES or not finding.content_digest or not case.is_commit:
        return ()
    states = {state for match in known for state in match.files}
    return tuple(sorted(states if is_read else states | {UNKNOWN_FILES}))


def _reasons(case: Case, standing: list[Standing], matches: contents.Matches) -> Iterator[Reason]:
    for finding, log, log_format, effect in standing:
        if (files := _files_holding(case, finding, matches)) is None:
            continue
        fingerprint = finding.fingerprint or sha256(canonical([finding.rule, log, finding.event]))
        signed = BasisFinding(finding.rule, fingerprint, log, finding.event, finding.act, log_format, files)
        remedy = REMEDIES[Effect(effect)]
        message = f"{finding.message} {in_words(finding.links)}".rstrip()
        yield Reason(finding.rule, Effect(effect), message, remedy, log, finding.event, findings=(signed,))


def check_findings(
    workspace: Workspace, cases: Sequence[Case], positions: list[list[Position]], effects: dict[str, str]
) -> None:
    """`positions` has, for each case, its position in each of its sessions. `effects` are those that were chosen."""
    others = {log.id: log for own in positions for position in own for log in position.others}
    ids = stored_log_ids(cases) | others.keys()
    screened = _screened(workspace, ids)
    found: dict[int, list[Finding]] = defaultdict(list)
    for finding in select(Finding, f"WHERE log_id = {ANY_ID} ORDER BY event, rule", [list(ids)]):
        found[finding.log_id].append(finding)
    firsts = _first_sightings(others.values(), found, effects)
    standing = [list(_standing(case, own, found, firsts, effects)) for case, own in zip(cases, positions, strict=True)]
    matches = _matches(workspace, cases, standing)
    for case, own, against in zip(cases, positions, standing, strict=True):
        case.reasons += _reasons(case, against, matches)
        for log in case.logs:
            for finding in found[log.id]:
                serious = effect_of(effects, finding.rule, finding.asked) != Effect.ALERT
                case.facts.findings.append(FindingFact(log.digest, finding.rule, finding.event, serious))
            if log.was_stored:
                _note_screening(case, log, screened[log.id])
        for position in own:
            for other in position.others:
                _note_screening(case, other, screened[other.id])
