"""Loading cases: from stored rows to the plain values that rules see."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from apeportal.accounts.models import Membership
from apeportal.db.prepared import ANY_ID, execute, select
from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.findings.names import LEFT_OUT
from evidence.formats.addresses import spellings
from evidence.formats.components import Component
from evidence.formats.patterns import in_scope
from evidence.formats.statements import EvidenceKind, Resource
from evidence.offline.envelopes import describe_sign_off
from evidence.records.models import ERASED, Log, Statement, Subject, TrustedKey
from evidence.records.selectors import Dossier, dossiers
from evidence.runtime.documents import report_in
from reviews.gate.checks import check_findings, check_incidents, check_prose_policies, check_receipts, discount_reported
from reviews.gate.models import Clearance, Review
from reviews.gate.policies import current_policy
from reviews.policies.case import Attested, Case, CitedLog, SignedDecision
from reviews.policies.inputs import Directory
from reviews.policies.policy import Rule, reads

# In this order. The first takes evidence out of a case, which the others must not see.
CHECKS = (discount_reported, check_findings, check_incidents, check_prose_policies, check_receipts)
COMPONENTS = f"SELECT id, {', '.join(Component._fields)} FROM records_component WHERE id = {ANY_ID}"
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
        unreadable_records=log.unreadable_records,
        was_stored=log.received_at is not None,
        deleted_before_cited=log.deleted_at is not None and all(s.received_at > log.deleted_at for s in citing),
        components=log.components,
        component_events=log.component_events,
        summary={"format": log.format, "events": log.events, "tool_calls": log.tool_calls, "tokens": log.tokens},
        claimed_id=log.claimed_id,
        parent_id=log.parent_id,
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
        return any(key.secret for key in signers) or (bool(signers) and _has_good_credential(statement, needs_passkey))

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
    return case


def _load_review_facts(workspace: Workspace, signed: list[Case]) -> None:
    """Adds what decides whether these cases' sign-offs count: reopenings, and who is who."""
    subject_ids = [pk for case in signed for pk in case.subject_ids]
    reviews = Review.objects.of(workspace).filter(subject__in=subject_ids)
    set_aside = dict(reviews.values_list("subject", "set_aside"))
    members = _logins(workspace)
    for case in signed:
        case.logins = members
        for pk in case.subject_ids:
            case.set_aside.update(set_aside.get(pk, ()))


def load_cases(workspace: Workspace, subjects: Sequence[Subject], repository: str | None = "") -> list[Case]:
    """Each subject's case in this repository, after the gate's checks.

    With None for the repository, each is taken to be in the one that it claims. No verdict may rest on that.
    """
    all_keys = select(TrustedKey, "WHERE workspace_id = %s", [workspace.pk])
    needs_passkey = functools.cache(lambda: current_policy(workspace)[1].require_passkeys)
    places = [subject.repository if repository is None else repository for subject in subjects]
    counted = [{key.pk: key for key in all_keys if in_scope(place, key.repositories)} for place in places]
    cases = []
    for whole, place, keys in zip(_with_twins(workspace, subjects, counted), places, counted, strict=True):
        case = _case(whole, place, keys)
        case.sign_offs = _sign_offs(workspace, whole, keys, needs_passkey)
        cases.append(case)
    if signed := [case for case in cases if case.sign_offs]:
        _load_review_facts(workspace, signed)
    for check in CHECKS:
        check(workspace, cases)
    return cases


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
