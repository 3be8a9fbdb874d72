"""Articles 14 and 26(2): what the gate said of each change, and which people looked at it."""

import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from django.db.models import BooleanField, Min, Q
from django.db.models.expressions import RawSQL

from apeportal.accounts.models import Membership
from apeportal.core.batching import batches
from apeportal.core.text import storable
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import spellings
from evidence.formats.components import fold
from evidence.formats.statements import EXCEPTION, NO_AGENT_SESSION, RUNTIME_EXECUTION, EvidenceKind
from evidence.formats.values import mapping, moment, text
from evidence.records.models import Statement, StatementSubject, Subject
from reviews.gate.evaluation import subjects_by_id
from reviews.gate.models import Outcome, Review, Verdict
from reviews.gate.verdicts import IS_FRESH, judge_again
from reviews.policies.signed_decisions import EXCEPT
from reviews.reports import rows
from reviews.reports.models import System
from reviews.reports.rows import HumanReview, hours, utc
from reviews.reports.sections.activity import Activity, Claim, claim_of
from reviews.reports.spools import Ids, Spool

NOT_JUDGED = "not judged"
JUDGED_AT_ONCE = 250


def _current_verdicts(workspace: Workspace, subjects: Collection[int]) -> dict[int, Any]:
    """One current verdict for each subject: the one that its pipeline gets, else the latest."""
    current = Verdict.objects.of(workspace).filter(subject__in=subjects, current=True)
    dated = current.annotate(fresh=RawSQL(IS_FRESH, [], BooleanField()))
    fields = ("subject", "repository", "outcome", "observed", "rules", "fresh", "derived")
    ordered = dated.order_by("shown", "pk").values_list(*fields, named=True)
    return {verdict.subject: verdict for verdict in ordered}


def judge(workspace: Workspace, statements: Spool[int]) -> Iterable[int]:
    """Works the verdicts on these statements' subjects out afresh, yielding how many statements are done."""
    done = 0
    for batch in statements.batches():
        about = StatementSubject.objects.of(workspace).filter(statement__in=batch)
        subjects = set(about.filter(is_primary=True).values_list("subject", flat=True))
        verdicts = _current_verdicts(workspace, subjects)
        by_repository = defaultdict(list)
        for subject in subjects:
            by_repository[verdicts[subject].repository if subject in verdicts else ""].append(subject)
        for repository, ids in by_repository.items():
            for some in batches(ids, JUDGED_AT_ONCE):
                judge_again(workspace, subjects_by_id(workspace, some), repository)
        done += len(batch)
        yield done


def median_hours(decisions: Iterable[rows.Decision]) -> float | None:
    known = [decision.hours for decision in decisions if decision.hours is not None]
    return round(statistics.median(known), 2) if known else None


class People:
    """Tells when two names are one person's."""

    def __init__(self, workspace: Workspace, system: System | None) -> None:
        members = Membership.objects.of(workspace).select_related("user")
        # The login for each name or address of a member.
        self._accounts: dict[str, str] = {}
        for member in members:
            for name in member.identities:
                self._accounts[fold(name)] = fold(member.user.username)
        self.review_in = functools.lru_cache(10_000)(self._review_in)
        self._overseers = self._exactly(system.overseers) if system and system.overseers else None

    def known_as(self, people: Iterable[str]) -> set[str]:
        """Every name by which these people may go. A member's names all become their login."""
        names = set()
        for person in people:
            names |= spellings(person)
        return {self._accounts.get(name, name) for name in names}

    def _exactly(self, people: Iterable[str]) -> set[str]:
        """As `known_as`, but `Müller, Anna` is Anna Müller, and not every Anna or Müller."""
        names = set()
        for person in people:
            parts = [fold(part) for part in person.split(",")]
            if len(parts) == 1 or all(part in self._accounts for part in parts):
                names |= spellings(person)
            else:
                names |= {name for name in spellings(person) if name not in parts or "@" in name}
                names.add(" ".join(reversed([part.partition("<")[0].strip() for part in parts])))
        return {self._accounts.get(name, name) for name in names}

    def oversees(self, *names: str) -> bool | None:
        """Whether the person with these names is an assigned overseer. None if the system has assigned nobody."""
        return None if self._overseers is None else not self._overseers.isdisjoint(self._exactly(names))

    def _review_in(self, claims: tuple[Claim, ...]) -> HumanReview:
        """Who reviewed a commit that has no sign-off, by what its processes claim."""
        if all(claim.process_type == NO_AGENT_SESSION for claim in claims):
            return HumanReview.NO_AGENT
        owners = self.known_as(claim.owner for claim in claims)
        named: list[str] = []
        for claim in claims:
            named += claim.reviewers
        if any(owners.isdisjoint(self.known_as([name])) for name in named):
            return HumanReview.NAMED
        return HumanReview.SELF if named else HumanReview.NOBODY


class Oversight:
    """The tables of changes, decisions and reviewers.

    It takes in all the evidence about each commit, whenever that came: a review may follow the period.
    """

    def __init__(self, workspace: Workspace, activity: Activity, system: System | None) -> None:
        self.workspace = workspace
        self.activity = activity
        self.people = People(workspace, system)
        # Keyed by the subject's digest.
        self.changes = Spool[rows.Change]()
        # Each with the id of its statement, which orders those of one second.
        self._decisions: list[tuple[int, rows.Decision]] = []
        # The ids of every statement about the changes.
        self.statements = Ids()
        for batch in activity.subjects.batches():
            self._read(batch)
        self.decisions = [row for _, row in sorted(self._decisions, key=lambda made: (made[1].decided, made[0]))]

    def _evidence(self, batch: list[int]) -> tuple[dict[int, list[Claim]], dict[int, list[Statement]]]:
        """By subject, what its verified processes claim, and its verified sign-offs and exceptions."""
        claims = defaultdict(list)
        sign_offs = defaultdict(list)
        others = []
        about = StatementSubject.objects.of(self.workspace).filter(subject__in=batch)
        for subject, statement in about.values_list("subject", "statement"):
            self.statements.update([statement])
            if claim := self.activity.claims.get(statement):
                claims[subject].append(claim)
            else:
                others.append((subject, statement))
        wanted = Q(kind__in=(EvidenceKind.PROCESS, EvidenceKind.SIGN_OFF)) | Q(predicate_type=EXCEPTION)
        verified = Statement.objects.filter(wanted, trust=Statement.Trust.VERIFIED)
        statements = verified.exclude(process_type=RUNTIME_EXECUTION).in_bulk({statement for _, statement in others})
        Statement.share_payloads(statements.values())
        for subject, pk in others:
            row = statements.get(pk)
            if row is None:
                continue
            if row.kind == EvidenceKind.PROCESS:
                claims[subject].append(claim_of(row.process_type, row.owner, row.payload))
            elif row.claims.predicate.get("workspace") == str(self.workspace.uuid):
                sign_offs[subject].append(row)
        return claims, sign_offs

    def _read(self, batch: list[int]) -> None:
        workspace = self.workspace
        claims, sign_offs = self._evidence(batch)
        verdicts = _current_verdicts(workspace, batch)
        escalations = Verdict.objects.of(workspace).filter(subject__in=batch, outcome=Outcome.ESCALATE)
        first_escalated = dict(escalations.values_list("subject").annotate(Min("created_at")))
        reviews = Review.objects.of(workspace).filter(subject__in=batch)
        reviewed = {}
        for row in reviews.order_by("pk").values_list("subject", "repository", "state", "opened_at", named=True):
            is_pipelines = row.subject in verdicts and verdicts[row.subject].repository == row.repository
            if is_pipelines or row.subject not in reviewed:
                reviewed[row.subject] = row
        subjects = Subject.objects.of(workspace).filter(pk__in=batch)
        for pk, value, repository, title, owner in subjects.values_list("pk", "value", "repository", "title", "owner"):
            verdict = verdicts.get(pk)
            review = reviewed.get(pk)
            starts = [review.opened_at if review else None, first_escalated.get(pk)]
            self._decisions += [(row.pk, self._decision(value, row, starts)) for row in sign_offs.get(pk, ())]
            ended = self.activity.ends.get(pk)
            if ended is None:
                continue  # only reported: a person's decision on it is a fact, but it is no verified change
            fresh = verdict if verdict and verdict.fresh else None
            if any(row.kind == EvidenceKind.SIGN_OFF for row in sign_offs.get(pk, ())):
                human = HumanReview.SIGNED
            elif fresh and any(derived.kind == "change" for derived in fresh.derived):
                human = HumanReview.DERIVED
            else:
                human = self.people.review_in(tuple(claims[pk]))
            change = rows.Change(
                subject=value,
                repository=repository,
                title=title,
                owner=owner,
                ended=ended,
                verdict=fresh.outcome if fresh else NOT_JUDGED,
                observe_mode=bool(fresh and fresh.observed),
                rules=", ".join(fresh.rules) if fresh else "",
                escalated=pk in first_escalated or review is not None,
                review=review.state if review else "",
                human_review=human.value,
            )
            self.changes.append(change, key=value, place=ended + value)

    def _decision(self, subject: str, statement: Statement, starts: list[datetime | None]) -> rows.Decision:
        """A sign-off's row. Its wait runs from the review's opening or, if that followed it, the first escalation."""
        said = statement.claims.predicate
        reviewer = mapping(said.get("reviewer"))
        name = storable(text(reviewer.get("name")))
        email = storable(text(reviewer.get("email")))
        login = storable(text(reviewer.get("login")))
        decided = moment(said.get("time")) or statement.received_at
        escalated = next((start for start in starts if start and start <= decided), None)
        return rows.Decision(
            subject=subject,
            decision=storable(text(said.get("decision"))),
            reviewer=name,
            email=email,
            assigned_overseer=self.people.oversees(login, email, name),
            escalated=utc(escalated),
            decided=utc(decided),
            hours=hours(escalated, decided),
            reason=storable(text(said.get("reason"))),
            statement=statement.digest,
        )

    @property
    def reviewers(self) -> list[rows.Reviewer]:
        by_person = defaultdict(list)
        for decision in self.decisions:
            if decision.decision != EXCEPT:
                by_person[decision.reviewer, decision.email, decision.assigned_overseer].append(decision)
        found = []
        for person, decisions in by_person.items():
            counts = Counter(decision.decision for decision in decisions)
            found.append(rows.Reviewer(*person, counts["approve"], counts["reject"], median_hours(decisions)))
        return sorted(found, key=lambda row: (-row.approved - row.rejected, row.reviewer))
