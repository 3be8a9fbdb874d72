"""All that a release's page and bundle say of it. It has no log text, and no title, since those can be erased."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import msgspec

from apeportal.core.batching import batches
from apeportal.db.sight import current_limit, whole
from apeportal.errors import Forbidden
from apeportal.workspaces.models import Workspace
from evidence.attribution.shares import shares
from evidence.formats.components import STAND_INS, Use
from evidence.formats.provenance import read_provenance
from evidence.formats.statements import EXCEPTION, PROVENANCE_TYPES, EvidenceKind
from evidence.formats.values import Json, mapping, text
from evidence.records.models import Component, Log, Statement, Subject
from evidence.records.selectors import components_by_id, dossiers, grouped
from evidence.releases.deployments import running
from evidence.releases.models import Build
from reviews.gate.models import Verdict
from reviews.gate.releases import ReleaseVerdict, describe, judge_release


class ShippedCommit(msgspec.Struct):
    commit: str
    # None if no evidence is about it.
    verdict: str | None = None
    owner: str = ""
    # Both are None if it is a merge, adds no line, or has no stored change.
    agent_lines: int | None = None
    added_lines: int | None = None


class Lines(msgspec.Struct):
    """Of the commits whose lines are known. `agent` counts only the lines that a log shows an agent writing."""

    agent: int = 0
    added: int = 0
    commits: int = 0

    @property
    def share(self) -> float | None:
        return self.agent / self.added if self.added else None


class Decision(msgspec.Struct):
    """A sign-off or an exception."""

    statement: str
    commit: str
    decision: str
    reviewer: str
    time: str
    reason: str
    trust: str
    # The commits of this release whose verdicts rest on it, though it was given for another.
    carried_to: list[str] = []


class Artifact(msgspec.Struct):
    digest: str
    name: str


class Running(msgspec.Struct):
    environment: str
    service: str
    subject: str
    since: datetime


@dataclass
class Record:
    digest: str
    repository: str
    judged: ReleaseVerdict
    commits: list[ShippedCommit] = field(default_factory=list)
    lines: Lines = field(default_factory=Lines)
    # The time ran out before every commit's lines were traced. Asking again goes on from there.
    is_counting: bool = False
    # By kind's label, and by a component's id the number of commits that it was behind.
    components: list[tuple[str, list[Component]]] = field(default_factory=list)
    uses: Counter[int] = field(default_factory=Counter)
    decisions: dict[str, Decision] = field(default_factory=dict)
    artifacts: list[Artifact] = field(default_factory=list)
    environments: list[Running] = field(default_factory=list)
    # The ids of the statements that it rests on.
    statements: set[int] = field(default_factory=set)
    # The commits whose evidence reaches beyond the reader's repositories. Only their verdicts are given.
    withheld: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        contents = self.judged.contents
        names = [*(build.name for build in contents.builds), *contents.tags]
        return next(filter(None, names), self.digest[:10])

    @cached_property
    def shown(self) -> dict[str, tuple[Subject, Verdict]]:
        """The judged commits, but for the withheld ones."""
        return {commit: pair for commit, pair in self.judged.judged.items() if commit not in self.withheld}

    def require_complete(self) -> None:
        """For a file, which would pass for the whole record wherever it went."""
        if self.withheld:
            raise Forbidden("Some of its commits have evidence in a repository beyond your limit. That needs them all.")

    def as_json(self) -> Json:
        """As `ReleaseRecordSerializer` describes it."""
        self.require_complete()
        components = [
            {"kind": one.kind, "name": one.name, "version": one.version, "use": one.use, "commits": self.uses[one.pk]}
            for _, group in self.components
            for one in group
        ]
        described = {
            "subject": self.digest,
            "name": self.name,
            "repository": self.repository,
            "release": describe(self.judged.contents),
            "verdict": str(self.judged.outcome),
            "reasons": [objection.as_json() for objection in self.judged.reasons],
            "commits": self.commits,
            "lines": self.lines,
            "agent_share": self.lines.share,
            "components": components,
            "sign_offs": [one for one in self.decisions.values() if one.decision != "exception"],
            "exceptions": [one for one in self.decisions.values() if one.decision == "exception"],
            "artifacts": self.artifacts,
            "environments": self.environments,
        }
        return msgspec.to_builtins(described)


def _unseen(model: type[Log | Statement], workspace: Workspace, digests: set[str]) -> set[str]:
    named = model.objects.of(workspace).filter(digest__among=digests).values_list("digest", flat=True)
    with whole():
        stored = set(named.all())
    return stored - set(named)


def _withheld(workspace: Workspace, release: ReleaseVerdict) -> set[str]:
    if current_limit() is None:
        return set()
    logs = {commit: set(verdict.basis.logs) for commit, (_, verdict) in release.judged.items()}
    statements = {
        commit: {*verdict.basis.statements, *(one.sign_off for one in verdict.derived)}
        for commit, (_, verdict) in release.judged.items()
    }
    unseen = _unseen(Log, workspace, set().union(*logs.values()))
    unseen |= _unseen(Statement, workspace, set().union(*statements.values()))
    seen = set(Subject.objects.of(workspace).filter(value__among=release.judged).values_list("value", flat=True))
    return {
        commit
        for commit, (subject, _) in release.judged.items()
        if (subject.verified and commit not in seen) or unseen & (logs[commit] | statements[commit])
    }


def _note_decision(record: Record, statement: Statement) -> Decision:
    claims = statement.claims
    predicate = claims.predicate
    decision = Decision(
        statement=statement.digest,
        commit=claims.subjects[0].value,
        decision="exception" if statement.predicate_type == EXCEPTION else text(predicate.get("decision")),
        reviewer=text(mapping(predicate.get("reviewer")).get("name")),
        time=text(predicate.get("time")),
        reason=text(predicate.get("reason")),
        trust=statement.trust,
    )
    record.statements.add(statement.pk)
    return record.decisions.setdefault(statement.digest, decision)


def _add_evidence(workspace: Workspace, record: Record, subjects: list[Subject]) -> None:
    for dossier in dossiers(workspace, subjects, vouched_only=True):
        record.uses.update(dossier.verified_components)
        record.statements.update(statement.pk for statement in dossier.evidence)
        for statement in dossier.statements:
            if statement.kind == EvidenceKind.SIGN_OFF or statement.predicate_type == EXCEPTION:
                _note_decision(record, statement)


def _add_carried(workspace: Workspace, record: Record) -> None:
    carried = {(one.sign_off, commit) for commit, (_, verdict) in record.shown.items() for one in verdict.derived}
    statements = Statement.objects.of(workspace).filter(digest__among={digest for digest, _ in carried})
    decisions = {statement.digest: _note_decision(record, statement) for statement in statements}
    for digest, commit in sorted(carried):
        decisions[digest].carried_to.append(commit)


def _commits(workspace: Workspace, record: Record, seconds: float) -> Iterator[ShippedCommit]:
    judged = record.shown
    signed = [subject for subject, _ in judged.values() if subject.verified]
    counted = shares(workspace, signed, seconds)
    record.is_counting = len(counted) < len(signed)
    for batch in batches(record.judged.contents.added):
        subjects = [judged[commit][0] for commit in batch if commit in judged]
        _add_evidence(workspace, record, subjects)
        for commit in batch:
            row = ShippedCommit(commit)
            if commit in record.judged.judged:
                row.verdict = str(record.judged.judged[commit][1].outcome)
            if commit in judged:
                subject, _ = judged[commit]
                row.owner = subject.owner if subject.verified else ""
                if (share := counted.get(subject.pk)) and share.added:
                    row.agent_lines = share.agent
                    row.added_lines = share.added
            yield row


def _add_shipping(workspace: Workspace, record: Record) -> None:
    contents = record.judged.contents
    builds = contents.builds or Build.objects.of(workspace).filter(commit__in=contents.commits).order_by("pk")
    record.statements.update(build.statement_id for build in builds)
    names = {build.artifact: build.name for build in builds if build.artifact}
    record.artifacts = [Artifact(digest, name) for digest, name in names.items()]
    own = {build.digest for build in builds} | ({record.digest} if contents.builds else set(contents.commits))
    for one in running(workspace):
        if one.subject in own:
            record.environments.append(Running(one.environment, one.service, one.subject, one.at))
            record.statements.add(one.statement)


def record_of(
    workspace: Workspace, digest: str, repository: str, *, afresh: bool = False, seconds: float = math.inf
) -> Record:
    """`seconds` is the time for tracing lines."""
    record = Record(digest, repository, judge_release(workspace, digest, repository, afresh=afresh))
    record.withheld = _withheld(workspace, record.judged)
    record.commits = list(_commits(workspace, record, seconds))
    measured = [commit for commit in record.commits if commit.added_lines is not None]
    record.lines = Lines(
        agent=sum(commit.agent_lines or 0 for commit in measured),
        added=sum(commit.added_lines or 0 for commit in measured),
        commits=len(measured),
    )
    components = components_by_id(workspace, record.uses).values()
    # What a change adds to a lock file is in the product, and was not behind it.
    record.components = grouped(one for one in components if one.use != Use.LOCKED and one.name not in STAND_INS)
    _add_carried(workspace, record)
    _add_shipping(workspace, record)
    return record


def unverified_sources(workspace: Workspace, digest: str) -> list[str]:
    """The commits that provenance which does not count says this was built from."""
    about = Statement.objects.of(workspace).filter(about__subject__value=digest, about__subject__workspace=workspace)
    doubtful = about.filter(predicate_type__in=PROVENANCE_TYPES).exclude(trust=Statement.Trust.VERIFIED)
    said = (read_provenance(statement.claims) for statement in doubtful.order_by("-pk")[:10])
    return sorted({provenance.commit for provenance in said if provenance} - {digest})
