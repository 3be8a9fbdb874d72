"""Whether the components that a subject's statements and logs list make it a hit, and why.

A record (a log or a statement) may name a component without its version. The records that are related to it can then
supply one. Any of them can put the version inside the range, but only trusted ones can put it outside.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from evidence.formats.components import Kind, Use, plain
from evidence.impact.search.matches import (
    NAMELESS,
    CatalogueRow,
    ComponentMatch,
    ComponentMatches,
    LabelLink,
    Spelling,
    VersionMatch,
)
from evidence.impact.search.query import SELECTORS, SIGNER

AFFECTED = "affected"
POSSIBLE = "possible"
UNCITED = " That is in another log of its session, which its evidence does not cite."
VERBS: dict[str, str] = {Kind.PACKAGE: "installed or run", Kind.SKILL: "loaded", Kind.PLUGIN: "loaded"}

Ids = frozenset[int]
NO_IDS: Ids = frozenset()


class CandidateLog(msgspec.Struct, array_like=True, gc=False):
    digest: str
    was_stored: bool
    components: list[int]
    # For each component, the first event that shows it.
    events: list[int]
    session: int = 0


class CandidateStatement(msgspec.Struct, array_like=True, gc=False):
    """A statement about the subject, with the logs that it cites."""

    verified: bool
    components: list[int]
    logs: list[CandidateLog]


class HitReason(msgspec.Struct, gc=False, omit_defaults=True):
    status: str
    message: str
    # Where it shows: an event of a log or, with no log, a statement.
    log: str | None
    event: int | None
    verified: bool
    # The log is of one of the subject's sessions, such as a subagent's, and its evidence does not cite it.
    in_child: bool = False


class Classification(NamedTuple):
    status: str
    message: str
    component: int


def _first(wanted: VersionMatch, matches: Iterable[ComponentMatch]) -> ComponentMatch | None:
    return next((match for match in matches if match.version_match == wanted), None)


def _doubts(seen: ComponentMatch, recorded: list[ComponentMatch]) -> Iterator[str]:
    """Why it is only possible that this is a use of the component. `recorded` has its packages, if those are known."""
    in_range = [match for match in recorded if match.version_match != VersionMatch.OUTSIDE] or recorded or [seen]
    if all(match.doubt for match in in_range):
        yield in_range[0].doubt
    if seen.link == LabelLink.SUGGESTED and not recorded:
        yield "nobody has confirmed that it is this package"
    if seen.spelling != Spelling.STATED:
        yield "the log does not say which server it belongs to"
    elif seen.is_guess:
        is_package = seen.row.kind == Kind.PACKAGE
        yield (
            "its name is taken from an address, or from text that may not have run"
            if is_package
            else "its name is guessed"
        )
    if seen.row.use == Use.CONNECTED:
        yield "it was connected but never called"


def _version_doubts(version: ComponentMatch | None, is_said_to_be_outside: bool) -> Iterator[str]:
    if version is None and is_said_to_be_outside:
        yield "only unverified evidence puts its version out of range"
    elif version is None:
        yield "no version is recorded"
    elif version.version_match == VersionMatch.UNREADABLE:
        yield "its version cannot be compared with the range"


def _message(seen: ComponentMatch, version: ComponentMatch | None, doubts: list[str], package: str) -> str:
    row = seen.row
    if row.kind == SIGNER:
        return f"Key {row.name} signed evidence about it."
    number = " ".join(version.row.version.split())[:60] if version and row.kind != Kind.CONTEXT else ""
    behind = f" ({package[:200]})" if package and package != row.name else ""
    named = f"{SELECTORS[row.kind]} {row.name[:200]}{behind} {number}".rstrip()
    if doubts:
        return f"{named}: {'; '.join(doubts)}."
    if row.use == Use.LOCKED:
        return f"{named} was added to a lock file."
    return f"{named} was {VERBS.get(row.kind, 'used')}."


def _belongs_to_one_of(tool: CatalogueRow, servers: set[str]) -> bool:
    """For a tool whose name does not state its server."""
    if tool.key.startswith(NAMELESS):
        return len(servers) == 1
    return any(plain(tool.key).startswith((f"{label}_", f"mcp_{label}_")) for label in servers)


def _uses(own: list[ComponentMatch], related: list[ComponentMatch], servers: set[str]) -> Iterator[ComponentMatch]:
    """The rows of a record that are uses of the component. `servers` are the plain labels of all that it connected."""
    is_connected = any(match.row.is_connected_server for match in own + related)
    for match in own:
        if not match.can_hit:
            continue
        if is_connected and (match.spelling != Spelling.NAMELESS or len(servers) == 1):
            yield match._replace(spelling=Spelling.STATED)
        elif (
            is_connected
            or match.spelling == Spelling.STATED
            or (match.spelling == Spelling.LIKELY and not _belongs_to_one_of(match.row, servers))
        ):
            yield match


def _classify_component(
    own: list[ComponentMatch],
    own_is_trusted: bool,
    trusted: list[ComponentMatch],
    untrusted: list[ComponentMatch],
    servers: set[str],
) -> Classification | None:
    """Classifies one component by its rows in a record (`own`) and in the related ones. None if it is no hit."""
    # The package that a log records behind a label holds for that log, and for related records that give none.
    if any(match.row.use == Use.CONNECTED and (match.row.version or match.row.kind == Kind.PACKAGE) for match in own):
        trusted = [match for match in trusted if match.row.use != Use.CONNECTED]
        untrusted = [match for match in untrusted if match.row.use != Use.CONNECTED]
    recorded = [match for match in own + trusted + untrusted if match.is_behind_label]
    uses = list(_uses(own, trusted, servers))
    if recorded:  # a label's own row may have the version of another package
        own, trusted, untrusted = (
            [match for match in matches if not match.row.is_connected_server] for matches in (own, trusted, untrusted)
        )
    elif any(match.is_behind_label is False for match in own + trusted):
        uses = [match for match in uses if match.link == LabelLink.NOT_NEEDED]
    else:
        uses = [match for match in uses if match.link != LabelLink.ONLY_IF_RECORDED]
    if not uses:
        return None
    seen = min(uses, key=lambda use: (use.row.use == Use.CONNECTED, use.spelling != Spelling.STATED, use.is_guess))

    # The record's own word on the version comes first.
    version = _first(VersionMatch.INSIDE, own)
    if not version and own_is_trusted and _first(VersionMatch.OUTSIDE, own):
        version = _first(VersionMatch.UNREADABLE, own)
        if not version:
            return None
    if version and not version.row.version:  # every version is in range: name the one that is known
        version = next((match for match in own + trusted if match.row.version), version)

    # Then that of the related records.
    version = version or _first(VersionMatch.INSIDE, trusted + untrusted)
    if not version and _first(VersionMatch.OUTSIDE, trusted) and not _first(VersionMatch.UNREADABLE, trusted):
        return None
    version = version or _first(VersionMatch.UNREADABLE, own + trusted)

    is_said_to_be_outside = bool(_first(VersionMatch.OUTSIDE, own + untrusted))
    doubts = [*_doubts(seen, recorded), *_version_doubts(version, is_said_to_be_outside)]
    package = (_first(VersionMatch.INSIDE, recorded) or recorded[0]).row.name if recorded else ""
    return Classification(POSSIBLE if doubts else AFFECTED, _message(seen, version, doubts, package), seen.row.pk)


class Classifier:
    """Gives the reasons for which a subject or a log is a hit of one search."""

    def __init__(self, matched: ComponentMatches) -> None:
        self.matches = matched.by_id
        self.ids = frozenset(matched.by_id)
        # The rows that come from a harness's configuration.
        self.configured = frozenset(pk for pk, match in self.matches.items() if match.row.use == Use.CONNECTED)
        # Few records differ in the matching ids that they list, so each combination is classified once.
        self.classify = functools.cache(self._classify)

    def _matches_of(self, identity: str, ids: Ids) -> list[ComponentMatch]:
        matches = (self.matches[pk] for pk in sorted(ids))
        return [match for match in matches if identity in match.identities]

    def _classify(self, own: Ids, own_is_trusted: bool, trusted: Ids, untrusted: Ids) -> Classification | None:
        """The gravest classification of the components that a record lists, given those of the related records."""
        found = []
        uses = [self.matches[pk] for pk in own if self.matches[pk].can_hit]
        rows = (self.matches[pk].row for pk in own | trusted)
        servers = {plain(row.key) for row in rows if row.is_connected_server}
        for identity in sorted({identity for use in uses for identity in use.identities}):
            classification = _classify_component(
                self._matches_of(identity, own),
                own_is_trusted,
                self._matches_of(identity, trusted),
                self._matches_of(identity, untrusted),
                servers,
            )
            if classification:
                found.append(classification)
        return min(found, key=lambda classification: classification.status != AFFECTED, default=None)

    def reason_for_log(
        self, log: CandidateLog, verified: bool, trusted: Ids = NO_IDS, untrusted: Ids = NO_IDS
    ) -> HitReason | None:
        found = self.classify(self.ids.intersection(log.components), True, trusted, untrusted)
        if not found:
            return None
        event = log.events[log.components.index(found.component)] if log.events else None
        return HitReason(found.status, found.message, log.digest, event, verified)

    def reasons_for_subject(
        self, statements: list[CandidateStatement], uncited: Sequence[CandidateLog]
    ) -> tuple[list[HitReason], list[str]]:
        """The reasons, gravest first, and the logs that show the component or, if none does, that might."""
        with_ids = [(statement, self.ids.intersection(statement.components)) for statement in statements]
        by_log = self._reasons_by_cited_log(with_ids)
        reasons = list(by_log.values())
        logs = list(by_log)

        # A statement gives a reason of its own only where its logs show less.
        for statement, ids in with_ids:
            if not ids:
                continue
            shown = {by_log[log.digest].status for log in statement.logs if log.digest in by_log}
            if AFFECTED not in shown and (found := self._classify_statement(statement, ids, with_ids)):
                if not shown:
                    logs.extend(log.digest for log in statement.logs if log.digest not in logs)
                if found.status not in shown:
                    reasons.append(HitReason(found.status, found.message, None, None, statement.verified))

        if uncited:
            verified_ids = self._verified_ids(statements)
            for log in uncited:
                if log.digest not in logs and (reason := self.reason_for_log(log, False, verified_ids)):
                    message = reason.message + UNCITED
                    reasons.append(HitReason(POSSIBLE, message, log.digest, reason.event, False, in_child=True))
                    logs.append(log.digest)

        if len(reasons) > 1:
            reasons.sort(key=lambda reason: (reason.status != AFFECTED, not reason.verified))
        return reasons, logs

    def _reasons_by_cited_log(self, with_ids: list[tuple[CandidateStatement, Ids]]) -> dict[str, HitReason]:
        """Classifies each log together with the ids of all the statements that cite it."""
        # By digest, the arguments of `reason_for_log`. This runs for every candidate, so they are plain tuples.
        cited: dict[str, tuple[CandidateLog, bool, Ids, Ids]] = {}
        for statement, ids in with_ids:
            configured = self._configured_by_session(statement)
            for log in statement.logs:
                if not log.components:
                    continue
                _, verified, trusted, untrusted = cited.get(log.digest, (log, False, NO_IDS, NO_IDS))
                if statement.verified:
                    cited[log.digest] = (log, True, trusted | ids | configured.get(log.session, NO_IDS), untrusted)
                else:
                    cited[log.digest] = (log, verified, trusted, untrusted | ids)
        reasons = {}
        for digest, arguments in cited.items():
            if reason := self.reason_for_log(*arguments):
                reasons[digest] = reason
        return reasons

    def _configured_by_session(self, statement: CandidateStatement) -> dict[int, Ids]:
        """A transcript has only labels. A hook log that the same evidence cites says what they stood for."""
        found: dict[int, Ids] = {}
        if self.configured and statement.verified and len(statement.logs) > 1:
            for log in statement.logs:
                found[log.session] = found.get(log.session, NO_IDS) | self.configured.intersection(log.components)
        return found

    def _verified_ids(self, statements: list[CandidateStatement]) -> Ids:
        """The matching ids in verified statements and in the logs that they cite."""
        listed: set[int] = set()
        for statement in statements:
            if statement.verified:
                listed.update(statement.components, *(log.components for log in statement.logs))
        return self.ids.intersection(listed)

    def _classify_statement(
        self, statement: CandidateStatement, own: Ids, with_ids: list[tuple[CandidateStatement, Ids]]
    ) -> Classification | None:
        in_logs = self.ids & NO_IDS.union(*(log.components for log in statement.logs))
        if not statement.verified:
            in_verified = NO_IDS.union(*(ids for other, ids in with_ids if other.verified))
            return self.classify(own, False, in_verified, in_logs)
        if all(log.was_stored for log in statement.logs):
            return self.classify(own, True, in_logs, NO_IDS)
        return self.classify(own, True, NO_IDS, in_logs)  # a log that never came may have used another version
