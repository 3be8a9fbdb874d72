"""The verdict on shipping a commit or an artifact, by everything in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from apeportal.core.batching import batches
from apeportal.db.sight import whole
from apeportal.errors import Invalid
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.exposure.spread import Risks
from evidence.formats.values import Json
from evidence.impact.incidents import open_incidents
from evidence.impact.models import Incident, Triage
from evidence.impact.saved_searches import rerun_if_quick, search_of
from evidence.impact.search.candidates import Narrowing
from evidence.impact.selectors import in_repositories
from evidence.impact.triage import triage_list
from evidence.records.models import Subject
from evidence.records.selectors import full_digest
from evidence.releases.contents import MOST_COMMITS, Contents
from evidence.releases.histories import consistently
from evidence.releases.holdings import Holdings
from evidence.releases.whereabouts import lost_before
from reviews.gate.actions import ask, judge, named_repository
from reviews.gate.askers import is_hidden
from reviews.gate.models import Outcome, Verdict
from reviews.gate.policies import current_policy
from reviews.gate.verdicts import verdicts
from reviews.policies.reasons import Effect, Reason

WORST_FIRST: list[str] = [Outcome.BLOCK, Outcome.ESCALATE, Outcome.PASS]
INCIDENT = "incident"
MOST_REASONS = 100
MOST_NAMED = 5
# One question opens this many reviews. The next opens more, as those are decided.
MOST_REVIEWS = 50
JUDGED_AT_ONCE = 500


@dataclass
class Objection:
    reason: Reason
    outcome: str
    # The commit that it is about, if it is about one.
    subject: str = ""

    def as_json(self) -> Json:
        return msgspec.to_builtins(self.reason) | {"subject": self.subject}


@dataclass
class ReleaseVerdict:
    contents: Contents
    # For each commit since the last tag that any evidence is about, its row and its verdict.
    judged: dict[str, tuple[Subject, Verdict]] = field(default_factory=dict)
    objections: list[Objection] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        outcomes = [verdict.outcome for _, verdict in self.judged.values()]
        outcomes += [objection.outcome for objection in self.objections]
        return min(outcomes, key=WORST_FIRST.index, default=Outcome.BLOCK)

    @property
    def reasons(self) -> list[Objection]:
        """The worst first. Past `MOST_REASONS`, one stands for the rest."""
        ordered = sorted(self.objections, key=lambda objection: WORST_FIRST.index(objection.outcome))
        if rest := ordered[MOST_REASONS:]:
            message = f"There are {len(rest):,} more reasons. The release's page lists every commit."
            ordered[MOST_REASONS:] = [Objection(Reason("more", rest[0].reason.effect, message), rest[0].outcome)]
        return ordered


def _block(rule: str, message: str, remedy: str, subject: str = "") -> Objection:
    return Objection(Reason(rule, Effect.BLOCK, message, remedy), Outcome.BLOCK, subject)


def _about(commit: str, reason: Reason) -> Reason:
    return msgspec.structs.replace(reason, message=f"Commit {commit[:10]}: {reason.message}")


def _judge_each(
    workspace: Workspace, commits: Sequence[str], repository: str, *, afresh: bool
) -> Iterator[tuple[Subject, Verdict]]:
    """Those that some evidence is about, in the order given."""
    for batch in batches(commits, JUDGED_AT_ONCE):
        found = {s.value: s for s in Subject.objects.of(workspace).filter(value__among=batch).defer("components")}
        subjects = [found[commit] for commit in batch if commit in found]
        yield from zip(subjects, verdicts(workspace, subjects, repository, afresh=afresh).values(), strict=True)


def _without_evidence(workspace: Workspace, commits: list[str], repository: str) -> Iterator[Objection]:
    """They all get the same verdict, so each reason is given once."""
    _, verdict = judge(workspace, commits[0], repository)
    named = ", ".join(commit[:10] for commit in commits[:MOST_NAMED])
    more = f" and {len(commits) - MOST_NAMED:,} more" if len(commits) > MOST_NAMED else ""
    for reason in verdict.reasons:
        message = f"{'Commit' if len(commits) == 1 else 'Commits'} {named}{more}: {reason.message}"
        yield Objection(msgspec.structs.replace(reason, message=message), verdict.outcome, commits[0])


def _inside(contents: Contents, holdings: Holdings) -> int:
    for source in contents.sources:
        holdings.trace(source.graph, source.commit)
    return holdings.inside(contents.digest, *contents.commits)


def _hit_objection(incident: Incident, commit: str) -> Objection:
    message = f"Commit {commit[:10]}: It is a hit of incident {incident.pk}: {incident.title}"
    return _block(INCIDENT, message, "An auditor can clear it in the incident's triage.", commit)


def _uncounted_suspects(incident: Incident) -> dict[str, str]:
    """Each hit that nobody has cleared, with its repository. It searches, since a verdict cannot wait for the count."""
    decided = {row.subject_id: row for row in incident.triages.all()}
    return {
        hit.subject: hit.repository
        for hit in search_of(incident.search).hits(Narrowing(logs=()))
        if hit.subject and not (hit.id in decided and decided[hit.id].clears(hit.status, hit.logs))
    }


def _counted_suspects(incident: Incident, repositories: set[str]) -> dict[str, str]:
    rows = triage_list(incident).filter(in_repositories(repositories))
    rows = rows.exclude(triage__in=(Triage.State.CLEARED, Triage.State.REMEDIATED))
    return dict(rows.values_list("commit", "repository"))


def _lost_objections(incident: Incident, contents: Contents, suspects: dict[str, str]) -> Iterator[Objection]:
    """A hit on no branch may be in the release as a squash that no history saw, unless the release is older."""
    workspace = incident.workspace
    for commit in lost_before(workspace, suspects, contents.commits) if suspects else ():
        message = f"Commit {commit[:10]} is on no branch, so this may hold it as a squash or a rebase. "
        message += f"It is a hit of incident {incident.pk}: {incident.title}"
        remedy = "Run `apeportal history` in a clone that has its branch. Or an auditor can clear or remediate it."
        yield _block(INCIDENT, message, remedy, commit)


def _incident_objections(incident: Incident, contents: Contents) -> Iterator[Objection]:
    """Any hit in the release blocks it: also a possible one, and one whose evidence does not count at its gate."""
    risks = Risks(incident, only_in=[contents.digest, *contents.commits])
    holdings = risks.holdings
    inside = _inside(contents, holdings)
    unmended = risks.unmended(contents.digest, *contents.commits)
    for hit in risks.suspects:
        bits = holdings.of([hit.commit]) & unmended if hit.triage == Triage.State.REMEDIATED else 0
        if fix := next((fix for fix, fixed in risks.fixed.items() if fixed & bits), None):
            message = f"It holds {hit.commit[:10]} without its fix {fix[:10]}, of incident {incident.pk}: "
            yield _block(INCIDENT, message + incident.title, "Ship a release that has the fix.", hit.commit)
    repositories = {source.history.repository for source in contents.sources}
    if incident.search.is_current:
        suspects = [hit.commit for hit in risks.suspects if hit.triage != Triage.State.REMEDIATED]
        named = _counted_suspects(incident, repositories)
    else:
        named = _uncounted_suspects(incident)
        suspects = list(named)
        holdings = Holdings(incident.workspace, suspects)
        inside = _inside(contents, holdings)
    held = holdings.among(inside)
    yield from (_hit_objection(incident, commit) for commit in suspects if commit in held)
    others = {commit: name for commit, name in named.items() if name in repositories and commit not in held}
    yield from _lost_objections(incident, contents, others)


@whole()
def judge_release(workspace: Workspace, digest: str, repository: str, *, afresh: bool = False) -> ReleaseVerdict:
    """Unlike `ask_release`, it records no question."""
    incidents = open_incidents(workspace)
    for incident in incidents:
        incident.search = rerun_if_quick(incident.search)

    def read() -> tuple[Contents, list[str], list[str], list[Objection]]:
        contents = Contents(workspace, digest, repository)
        reached = [objection for incident in incidents for objection in _incident_objections(incident, contents)]
        return contents, contents.added, list(contents.gaps()), reached

    contents, commits, gaps, reached = consistently(workspace, read)
    remedy = "Run `apeportal history` in a full clone. An artifact needs provenance from a key trusted for builds."
    found = ReleaseVerdict(contents, objections=[_block("history-gap", gap, remedy) for gap in gaps])
    found.objections += reached
    if len(commits) > MOST_COMMITS:
        message = f"It adds over {MOST_COMMITS:,} commits, which is the limit for one release."
        found.objections.append(_block("release-too-large", message, "Tag a commit that was shipped before."))
        return found
    if contents.builds and Subject.objects.of(workspace).filter(value=digest, verified=True).exists():
        commits = [digest, *commits]  # the artifact has process evidence of its own
    given = {objection.subject for objection in found.objections}
    for subject, verdict in _judge_each(workspace, commits, repository, afresh=afresh):
        found.judged[subject.value] = subject, verdict
        found.objections += [
            Objection(_about(subject.value, reason), verdict.outcome, subject.value)
            for reason in verdict.reasons
            if reason.rule != INCIDENT or subject.value not in given
        ]
    if unknown := [commit for commit in commits if commit not in found.judged]:
        found.objections += _without_evidence(workspace, unknown, repository)
    return found


def describe(contents: Contents) -> Json:
    return {
        "commits": contents.commits,
        "tags": contents.tags,
        "since": contents.since,
        "added": len(contents.added),
    }


@whole()
def ask_release(actor: Actor, value: str, repository: str = "") -> Json:
    """As `ask`, with what was judged under `release`. Asking opens the reviews of the commits that need one."""
    workspace = actor.workspace
    try:
        digest = full_digest(value)
    except Invalid:
        return ask(actor, value, repository) | {"release": None}
    named = named_repository(repository)
    if is_hidden(actor, digest, named):
        return ask(actor, value, repository) | {"release": None}
    found = judge_release(workspace, digest, named)
    waiting = [commit for commit, (_, verdict) in found.judged.items() if verdict.needs_reviewer]
    answers = [ask(actor, commit, repository) for commit in waiting[:MOST_REVIEWS]]
    reviews = [
        {key: answer[key] for key in ("subject", "review", "review_url")} for answer in answers if answer["review"]
    ]
    version, policy = current_policy(workspace)
    is_observed = policy.observes(named)
    first = reviews[0] if reviews else {"review": None, "review_url": None}
    return first | {
        "subject": digest,
        "repository": named,
        "verdict": Outcome.PASS if is_observed else found.outcome,
        "would": found.outcome if is_observed else None,
        "reasons": [objection.as_json() for objection in found.reasons],
        "approvers": [],
        "approvals_needed": 0,
        "derived": [],
        "exception": None,
        "policy_version": version,
        "release": describe(found.contents) | {"reviews": reviews},
    }
