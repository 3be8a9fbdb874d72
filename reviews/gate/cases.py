"""Loading cases: from stored rows to the plain values that rules see."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from django.db.models import F, QuerySet

from apeportal.accounts.models import Membership
from apeportal.db import sight
from apeportal.db.prepared import ANY_ID, execute, select
from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.findings.names import LEFT_OUT
from evidence.formats.addresses import spellings
from evidence.formats.components import Component
from evidence.formats.patterns import in_scope
from evidence.formats.statements import EXCEPTION, EvidenceKind, Resource
from evidence.offline.envelopes import describe_sign_off
from evidence.records.models import ERASED, Log, Statement, Subject, TrustedKey
from evidence.records.selectors import Dossier, dossiers
from evidence.runtime.documents import report_in
from reviews.assessments.actions import chosen_effects
from reviews.gate import sessions
from reviews.gate.checks import (
    check_documents,
    check_incidents,
    check_prose_policies,
    check_receipts,
    discount_reported,
)
from reviews.gate.findings import check_findings
from reviews.gate.models import Clearance, OwnersSignOff
from reviews.gate.policies import current_policy
from reviews.policies.case import Attested, Case, CitedLog
from reviews.policies.fixed_checks import damaged_evidence
from reviews.policies.inputs import Directory, one_person
from reviews.policies.policy import Rule, reads
from reviews.policies.signed_decisions import SignedDecision

CHECKS = (check_documents, check_incidents, check_prose_policies, check_receipts)
COMPONENTS = f"SELECT id, {', '.join(Component._fields)} FROM records_component WHERE id = {ANY_ID}"
SET_ASIDE = f"SELECT subject_id, set_aside FROM gate_review WHERE subject_id = {ANY_ID}"
JUDGED_KINDS = (EvidenceKind.PROCESS, EvidenceKind.ALIGNMENT)


def _own_names(dossier: Dossier, keys: Collection[int]) -> Iterator[Resource]:
    """The names that the subject's process evidence gives it, each of which can have several digests.

    Only evidence that counts can say that two digests are one thing. A token's report never can.
    """
    for statement in dossier.statements:
        counts = statement.kind == EvidenceKind.PROCESS and any(key in keys for key in statement.valid_signers)
        if counts and report_in(statement.claims) is None:
            yield from dossier.resources(statement)


def _is_about(names: list[Resource], twin: Dossier, statement: Statement) -> bool:
    """Whether a twin's statement is about the thing with these names. Two commits that share a tree are not one."""
    for name in names:
        if twin.subject.value in name.digests.values():
            for other in twin.resources(statement):
                if all(name.digests.get(algorithm, value) == value for algorithm, value in other.digests.items()):
                    return True
    return False


def _twin_digests(dossier: Dossier, names: list[Resource]) -> list[str]:
    digests = {value for name in names for value in name.digests.values()}
    return sorted(digests - {dossier.subject.value})


def _with_twins(
    workspace: Workspace, subjects: Sequence[Subject], keys: Sequence[Collection[int]]
) -> list[list[Dossier]]:
    """For each subject, its own dossier and then what each twin adds. A twin is another digest of the same thing.

    `keys` has, for each subject, the ids of the keys that count.
    """
    own = dossiers(workspace, subjects, vouched_only=True)
    names = [list(_own_names(dossier, counted)) for dossier, counted in zip(own, keys, strict=True)]
    twin_digests = [_twin_digests(dossier, known) for dossier, known in zip(own, names, strict=True)]
    if not any(twin_digests):
        return [[dossier] for dossier in own]
    twins = Subject.objects.of(workspace).filter(value__in=set().union(*twin_digests)).defer("components")
    by_digest = {twin.subject.value: twin for twin in dossiers(workspace, list(twins), vouched_only=True)}
    found = []
    for dossier, known, digests in zip(own, names, twin_digests, strict=True):
        seen = set(dossier.statements)
        whole = [dossier]
        for digest in digests:
            twin = by_digest[digest]
            added = [s for s in twin.statements if s not in seen and _is_about(known, twin, s)]
            whole.append(Dossier(twin.subject, added, {s: twin.citations[s] for s in added}, twin.about_logs))
            seen.update(added)
        found.append(whole)
    return found


def _cited_log(log: Log, citing: list[Statement]) -> CitedLog:
    return CitedLog(
        id=log.pk,
        digest=log.digest,
        state=log.state,
        unreadable_records=log.unreadable_records or int(log.is_loose),
        was_stored=log.received_at is not None,
        deleted_before_cited=log.deleted_at is not None and all(s.received_at > log.deleted_at for s in citing),
        components=log.components,
        component_events=log.component_events,
        summary={"format": log.format, "events": log.events, "tool_calls": log.tool_calls, "tokens": log.tokens},
        claimed_id=log.claimed_id,
        parent_id=log.parent_id,
        session=log.session_id,
        owner=log.owner,
        repository=log.repository,
    )


def _has_good_credential(statement: Statement, needs_passkey: Callable[[], bool]) -> bool:
    """Checks the credential of a sign-off that was made elsewhere. The desk checked its own at signing."""
    with contextlib.suppress(Invalid):
        return bool(describe_sign_off(statement.claims)["passkey"]) or not needs_passkey()
    return False


def _sign_offs(
    workspace: Workspace, whole: list[Dossier], keys: dict[int, TrustedKey], needs_passkey: Callable[[], bool]
) -> list[SignedDecision]:
    def trusted(statement: Statement) -> bool:
        signers = [keys[key] for key in statement.valid_signers if key in keys]
        return any(key.is_own for key in signers) or (bool(signers) and _has_good_credential(statement, needs_passkey))

    found = []
    for dossier in whole:
        for statement in dossier.statements:
            if statement.kind != EvidenceKind.SIGN_OFF:
                continue
            predicate = statement.claims.predicate
            if predicate.get("workspace") == str(workspace.uuid):
                once_trusted = statement.trust != Statement.Trust.UNVERIFIED
                found.append(SignedDecision(statement.digest, predicate, trusted(statement), once_trusted))
    return found


def _exceptions(workspace: Workspace, whole: list[Dossier], keys: dict[int, TrustedKey]) -> list[SignedDecision]:
    """Only this workspace's own key can make one."""
    found = []
    for statement in itertools.chain.from_iterable(dossier.statements for dossier in whole):
        if statement.predicate_type == EXCEPTION and statement.claims.predicate.get("workspace") == str(workspace.uuid):
            is_ours = any(keys[key].is_own for key in statement.valid_signers if key in keys)
            found.append(SignedDecision(statement.digest, statement.claims.predicate, is_ours, is_ours))
    return found


def _case(whole: list[Dossier], repository: str, keys: dict[int, TrustedKey]) -> Case:
    own, *twins = whole
    case = Case(own.subject.value, own.subject.pk, repository, [twin.subject.pk for twin in twins])

    def admit(dossier: Dossier, statement: Statement, logs: list[Log], counted: list[Attested]) -> bool:
        """Adds the statement to `counted` or to the revoked ones, or leaves it out. Returns whether it counts."""
        signers = [keys[key].name for key in statement.valid_signers if key in keys]
        if statement.kind not in JUDGED_KINDS or not (signers or statement.trust == Statement.Trust.REVOKED):
            return False
        on_commit = any(resource.is_commit for resource in dossier.resources(statement))
        attested = Attested(statement.digest, statement.claims, signers, [log.digest for log in logs], on_commit)
        if signers:
            counted.append(attested)
        else:
            case.revoked.append(attested)
        return bool(signers)

    citing: dict[Log, list[Statement]] = {}
    about_logs: dict[str, list[Statement]] = {}
    for dossier in whole:
        about_logs |= dossier.about_logs
        for statement, logs in dossier.citations.items():
            if admit(dossier, statement, logs, case.statements):
                for log in logs:
                    citing.setdefault(log, []).append(statement)
    for log, statements in citing.items():
        case.logs.append(_cited_log(log, statements))
        for statement in about_logs.get(log.digest, ()):
            admit(own, statement, [log], case.log_statements)
    for statement in dict.fromkeys(itertools.chain.from_iterable(dossier.evidence for dossier in whole)):
        if statement.trust != Statement.Trust.UNVERIFIED and not statement.payload:
            case.reasons.append(damaged_evidence(statement.digest))
    return case


def _load_review_facts(workspace: Workspace, signed: list[Case]) -> None:
    """Adds what decides whether sign-offs count for these cases: reopenings, and who is who."""
    subject_ids = [pk for case in signed for pk in case.subject_ids]
    set_aside = defaultdict(set)
    for pk, digests in execute(SET_ASIDE, [subject_ids]):
        set_aside[pk].update(digests)
    by_owners = defaultdict(set)
    if ownerless := [log.id for case in signed for log in case.logs if log.owner in ("", ERASED)]:
        for row in select(OwnersSignOff, f"WHERE log_id = {ANY_ID}", [ownerless]):
            by_owners[row.log_id].add(row.digest)
    members = _logins(workspace)
    for case in signed:
        case.logins = members
        case.set_aside.update(*(set_aside[pk] for pk in case.subject_ids))
        case.by_owners.update(*(by_owners[log.id] for log in case.logs))


class _Loader:
    """Loads cases as far as their own evidence and sign-offs go."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.all_keys = select(TrustedKey, "WHERE workspace_id = %s", [workspace.pk])
        self.needs_passkey = functools.cache(lambda: current_policy(workspace)[1].require_passkeys)

    def keys(self, repository: str) -> dict[int, TrustedKey]:
        """The keys that count there, by id."""
        return {key.pk: key for key in self.all_keys if in_scope(repository, key.repositories)}

    def cases(self, subjects: Sequence[Subject], places: Sequence[str]) -> list[Case]:
        workspace = self.workspace
        counted = list(map(self.keys, places))
        cases = []
        for whole, place, keys in zip(_with_twins(workspace, subjects, counted), places, counted, strict=True):
            case = _case(whole, place, keys)
            case.sign_offs = _sign_offs(workspace, whole, keys, self.needs_passkey)
            case.exceptions = _exceptions(workspace, whole, keys)
            cases.append(case)
        discount_reported(workspace, cases)
        logs = sessions.logs_as_subjects(workspace, cases)
        for case in cases:
            if log := logs.get(case.subject):
                case.own_log = _cited_log(log, [])
        return cases

    def add_relatives(self, cases: Sequence[Case], ids: Sequence[set[int]]) -> list[Case]:
        """Gives each case the relatives with these ids, as they are in its repository. Returns them all."""
        wanted = sorted({(pk, case.repository) for case, own in zip(cases, ids, strict=True) for pk in own})
        if not wanted:
            return []
        rows = select(Subject, f"WHERE id = {ANY_ID}", [[pk for pk, _ in wanted]], defer=("components",))
        subjects = {subject.pk: subject for subject in rows}
        loaded = self.cases([subjects[pk] for pk, _ in wanted], [place for _, place in wanted])
        relatives = dict(zip(wanted, loaded, strict=True))
        for case, own in zip(cases, ids, strict=True):
            case.relatives = sorted((relatives[pk, case.repository] for pk in own), key=lambda other: other.subject)
        return loaded


def _positions(case: Case, known: dict[int, sessions.Session], keys: Collection[int]) -> list[sessions.Position]:
    """Where the case stands in each of its sessions. A log answers for its session only until that has a commit."""
    own = [known[pk] for pk in sorted(case.sessions)]
    if not case.processes:
        own = [session for session in own if case.own_log and not any(log.attested for log in session.logs.values())]
    return [sessions.position_in(session, case, keys) for session in own]


def load_cases(workspace: Workspace, subjects: Sequence[Subject], repository: str | None = "") -> list[Case]:
    """Each subject's case in this repository, after the gate's checks.

    With None for the repository, each is only tried out in the one that it claims. No verdict may rest on that.
    """
    loader = _Loader(workspace)
    places = [subject.repository if repository is None else repository for subject in subjects]
    cases = loader.cases(subjects, places)
    known = sessions.load_sessions(cases)
    relatives = loader.add_relatives(cases, sessions.signed_off_relatives(workspace, cases, known))
    if signed := [case for case in (*cases, *relatives) if case.sign_offs or case.exceptions or case.relatives]:
        _load_review_facts(workspace, signed)
    keys = list(map(loader.keys, places))
    positions = [_positions(case, known, counted) for case, counted in zip(cases, keys, strict=True)]
    check_findings(workspace, cases, positions, chosen_effects(workspace))
    sessions.follow_misaligned(cases, known, keys)
    for case in cases:
        case.is_trial = repository is None
    for check in CHECKS:
        check(workspace, cases)
    return cases


@sight.whole()
def load_signed(workspace: Workspace, subject: Subject, repository: str) -> Case:
    """The subject's case as far as it decides which of its own sign-offs count."""
    cases = _Loader(workspace).cases([subject], [repository])
    _load_review_facts(workspace, cases)
    return cases[0]


def remember_owners(workspace: Workspace, logs: QuerySet[Log]) -> None:
    """Notes which sign-offs are by the owners of these logs, before they lose those names. So no verdict changes."""
    owned = defaultdict(list)
    for pk, session, owner in logs.exclude(owner="").values_list("pk", "session", "owner"):
        owned[session].append((pk, spellings(owner)))
    session_of = F("about__subject__about__statement__citations__log__session")
    sign_offs = Statement.objects.of(workspace).filter(kind=EvidenceKind.SIGN_OFF).annotate(session=session_of)
    logins = functools.cache(lambda: _logins(workspace))
    rows = []
    for statement in sign_offs.filter(session__in=owned).distinct():
        signer = one_person(SignedDecision("", statement.claims.predicate, False, False).identities, logins())
        for pk, names in owned[statement.session]:
            if not signer.isdisjoint(one_person(names, logins())):
                rows.append(OwnersSignOff(workspace=workspace, log_id=pk, digest=statement.digest))
    OwnersSignOff.objects.bulk_create(rows, ignore_conflicts=True)


def logins_of(members: Iterable[Membership]) -> dict[str, str]:
    """Each member's login, by every name that they go by."""
    logins: dict[str, str] = {}
    for member in members:
        for identity in member.identities:
            logins |= dict.fromkeys(spellings(identity), member.user.username)
    return logins


def _logins(workspace: Workspace) -> dict[str, str]:
    return logins_of(Membership.objects.of(workspace).select_related("user"))


def load_directory(workspace: Workspace, cases: Sequence[Case], rules: Sequence[Rule] | None = None) -> Directory:
    """The components and people that these cases refer to. With `rules`, only as much as those need."""
    directory = Directory()
    if rules is not None and not rules:
        return directory
    ids: set[int] = set()
    for case in cases:
        for log in case.logs:
            ids.update(log.components)
    for pk, *fields in execute(COMPONENTS, [list(ids)]).fetchall():
        directory.components[pk] = Component(*fields)
        if directory.components[pk].name in (ERASED, LEFT_OUT):
            directory.erased[pk] = set()
    if directory.erased:
        for clearance in Clearance.objects.of(workspace).filter(component__in=directory.erased):
            directory.erased[clearance.component].add(clearance.question)
    if rules is None or reads(rules, "independent_reviewers"):
        directory.logins = _logins(workspace)
    return directory
