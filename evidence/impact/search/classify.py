"""Whether the components that a subject's statements and logs list make it a hit, and why."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from evidence.formats.components import Kind, Use
from evidence.impact.search.component_match import ComponentMatch, ComponentMatches, LabelLink, VersionMatch
from evidence.impact.search.query import SELECTORS, SIGNER

AFFECTED, POSSIBLE = "affected", "possible"
TIES = (LabelLink.CONFIRMED, LabelLink.SUGGESTED, LabelLink.ONLY_IF_RECORDED)
Ids = frozenset[int]
NOTHING: Ids = frozenset()
UNCITED = " That is in another log of its session, which its evidence does not cite."


class CitedLog(msgspec.Struct, array_like=True, gc=False):
    digest: str
    was_stored: bool
    components: list[int]
    events: list[int]


class Claim(msgspec.Struct, array_like=True, gc=False):
    """A statement about the subject."""

    verified: bool
    components: list[int]
    logs: list[CitedLog]


class Reason(msgspec.Struct, gc=False, omit_defaults=True):
    status: str
    message: str
    # Where it shows: an event of a log or, with no log, a statement.
    log: str | None
    event: int | None
    verified: bool
    # The log is of one of the subject's sessions, such as a subagent's, and its evidence does not cite it.
    in_child: bool = False


class Finding(NamedTuple):
    status: str
    message: str
    component: int


def _doubts(
    seen: ComponentMatch, version: ComponentMatch | None, is_recorded: bool, is_unvouched: bool
) -> Iterator[str]:
    if seen.tie == LabelLink.SUGGESTED and not is_recorded:
        yield "nobody has confirmed that it is this package"
    if seen.is_guess:
        yield "it is named only inside a here-document" if seen.row.kind == Kind.PACKAGE else "its name is guessed"
    if seen.row.use == Use.CONNECTED:
        yield "it was connected but never called"
    if version is None:
        yield "only unverified evidence puts its version out of range" if is_unvouched else "no version is recorded"
    elif version.fit == VersionMatch.UNREADABLE:
        yield "its version cannot be compared with the range"


def _message(seen: ComponentMatch, version: ComponentMatch | None, doubts: list[str]) -> str:
    row = seen.row
    if row.kind == SIGNER:
        return f"Key {row.name} signed evidence about it."
    number = " ".join(version.row.version.split())[:60] if version and row.kind != Kind.CONTEXT else ""
    named = f"{SELECTORS[row.kind]} {row.name[:200]} {number}".rstrip()
    if doubts:
        return f"{named}: {'; '.join(doubts)}."
    return f"{named} was {'installed or run' if row.kind == Kind.PACKAGE else 'used'}."


class Classifier:
    """Few subjects differ in the clues that they hold, so each combination is weighed once."""

    def __init__(self, clues: ComponentMatches) -> None:
        self.clues, self.ids = clues.by_id, frozenset(clues.by_id)
        self.weigh = functools.cache(self._weigh)

    def _about(self, ids: Ids, thing: str) -> list[ComponentMatch]:
        return [clue for pk in sorted(ids) if (clue := self.clues[pk]).row.thing == thing or thing in clue.lends_to]

    def _weigh(self, own: Ids, own_can_clear: bool, trusted: Ids, untrusted: Ids) -> Finding | None:
        """The gravest finding in `own`. Related records lend versions; only trusted ones can clear anything."""
        things = {self.clues[pk].row.thing for pk in own if self.clues[pk].is_sighting}
        findings = []
        for thing in sorted(things):
            lent = self._about(trusted, thing), self._about(untrusted, thing)
            if finding := self._thing(self._about(own, thing), *lent, own_can_clear):
                findings.append(finding)
        return min(findings, key=lambda finding: finding.status != AFFECTED, default=None)

    def _thing(
        self,
        own: list[ComponentMatch],
        trusted: list[ComponentMatch],
        untrusted: list[ComponentMatch],
        own_can_clear: bool,
    ) -> Finding | None:
        # What a log records behind a label holds for that log, and for a statement that sums it up.
        behind = {clue.is_behind_label for clue in (*own, *trusted)} - {None}
        is_recorded = True in behind or any(clue.is_behind_label for clue in untrusted)
        excluded = () if is_recorded else TIES if behind else (LabelLink.ONLY_IF_RECORDED,)
        if not (sightings := [clue for clue in own if clue.is_sighting and clue.tie not in excluded]):
            return None
        seen = min(sightings, key=lambda clue: (clue.row.use == Use.CONNECTED, clue.is_guess))

        def first(fit: VersionMatch, *groups: list[ComponentMatch]) -> ComponentMatch | None:
            return next((clue for group in groups for clue in group if clue.fit == fit), None)

        version = first(VersionMatch.INSIDE, own)
        if (
            not version
            and own_can_clear
            and first(VersionMatch.OUTSIDE, own)
            and not (version := first(VersionMatch.UNREADABLE, own))
        ):
            return None
        if version and not version.row.version:  # every version is in range: name the one that is known
            version = next((clue for clue in (*own, *trusted) if clue.row.version), version)
        version = version or first(VersionMatch.INSIDE, trusted, untrusted)
        if not version and first(VersionMatch.OUTSIDE, trusted) and not first(VersionMatch.UNREADABLE, trusted):
            return None
        version = version or first(VersionMatch.UNREADABLE, own, trusted)
        doubts = list(_doubts(seen, version, is_recorded, bool(first(VersionMatch.OUTSIDE, own, untrusted))))
        return Finding(POSSIBLE if doubts else AFFECTED, _message(seen, version, doubts), seen.row.pk)

    def of_log(self, log: CitedLog, verified: bool, trusted: Ids = NOTHING, untrusted: Ids = NOTHING) -> Reason | None:
        if not (finding := self.weigh(self.ids.intersection(log.components), True, trusted, untrusted)):
            return None
        event = log.events[log.components.index(finding.component)] if log.events else None
        return Reason(finding.status, finding.message, log.digest, event, verified)

    def of_subject(self, claims: list[Claim], uncited: Sequence[CitedLog]) -> tuple[list[Reason], list[str]]:
        """The reasons, gravest first, and the logs that show the component or, if none does, that might."""
        listed = [(claim, self.ids.intersection(claim.components)) for claim in claims]
        showing: dict[str, tuple[CitedLog, bool, Ids, Ids]] = {}
        for claim, ids in listed:
            for log in claim.logs:
                if log.components:
                    _, verified, trusted, untrusted = showing.get(log.digest, (log, False, NOTHING, NOTHING))
                    lent = (True, trusted | ids, untrusted) if claim.verified else (verified, trusted, untrusted | ids)
                    showing[log.digest] = (log, *lent)
        by_log = {digest: reason for digest, context in showing.items() if (reason := self.of_log(*context))}
        reasons, logs = list(by_log.values()), list(by_log)
        for claim, ids in listed:
            statuses = {by_log[log.digest].status for log in claim.logs if log.digest in by_log}
            if ids and AFFECTED not in statuses and (finding := self._of_claim(claim, ids, listed)):
                if not statuses:
                    logs.extend(log.digest for log in claim.logs if log.digest not in logs)
                if finding.status not in statuses:
                    reasons.append(Reason(finding.status, finding.message, None, None, claim.verified))
        if uncited:
            vouched = self._vouched_for(claims)
            for log in uncited:
                if log.digest not in logs and (reason := self.of_log(log, False, vouched)):
                    reasons.append(Reason(POSSIBLE, reason.message + UNCITED, log.digest, reason.event, False, True))
                    logs.append(log.digest)
        if len(reasons) > 1:
            reasons.sort(key=lambda reason: (reason.status != AFFECTED, not reason.verified))
        return reasons, logs

    def _vouched_for(self, claims: list[Claim]) -> Ids:
        """The clues in verified statements and in the logs that they cite."""
        listed: set[int] = set()
        for claim in claims:
            if claim.verified:
                listed.update(claim.components, *(log.components for log in claim.logs))
        return self.ids.intersection(listed)

    def _of_claim(self, claim: Claim, own: Ids, listed: list[tuple[Claim, Ids]]) -> Finding | None:
        in_logs = self.ids.intersection(pk for log in claim.logs for pk in log.components)
        if not claim.verified:
            return self.weigh(own, False, NOTHING.union(*(ids for other, ids in listed if other.verified)), in_logs)
        if all(log.was_stored for log in claim.logs):
            return self.weigh(own, True, in_logs, NOTHING)
        return self.weigh(own, True, NOTHING, in_logs)  # a log that never came may have used another version
