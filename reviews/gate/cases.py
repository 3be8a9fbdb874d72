"""From stored rows to the plain values that rules see."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from apeportal.accounts.models import Membership
from apeportal.db.locks import ANY_ID, execute, select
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
from reviews.gate.checks.findings import check_findings
from reviews.gate.checks.incidents import check_incidents
from reviews.gate.checks.prose import check_prose_policies
from reviews.gate.checks.receipts import check_receipts
from reviews.gate.checks.reported import discount_reported
from reviews.gate.models import Clearance, Review
from reviews.gate.policies import current_policy
from reviews.policies.case import Attested, Case, CitedLog
from reviews.policies.inputs import Directory
from reviews.policies.policy import Rule, reads
from reviews.policies.sign_offs import SignedDecision


def _names(dossier: Dossier, keys: Collection[int]) -> Iterator[Resource]:
    """Only evidence that counts can say that two digests are one thing. A token's report never can."""
    for statement in dossier.statements:
        counts = statement.kind == EvidenceKind.PROCESS and any(key in keys for key in statement.valid_signers)
        if counts and report_in(statement.claims) is None:
            yield from dossier.resources(statement)


def _is_about(names: list[Resource], twin: Dossier, statement: Statement) -> bool:
    """Two commits can share a tree, and are still two commits."""
    return any(
        all(name.digests.get(algorithm, value) == value for algorithm, value in other.digests.items())
        for other in twin.resources(statement)
        for name in names
        if twin.subject.value in name.digests.values()
    )


def with_twins(
    workspace: Workspace, subjects: Sequence[Subject], keys: Sequence[Collection[int]]
) -> list[list[Dossier]]:
    """For each subject, its own dossier and then what its twins' add. `keys` holds, for each, the keys that count."""
    own = dossiers(workspace, subjects, vouched_only=True)
    names = [list(_names(dossier, counted)) for dossier, counted in zip(own, keys, strict=True)]
    others = [
        sorted({value for name in known for value in name.digests.values()} - {dossier.subject.value})
        for dossier, known in zip(own, names, strict=True)
    ]
    if not any(others):
        return [[dossier] for dossier in own]
    twins = Subject.objects.of(workspace).filter(value__in={value for values in others for value in values})
    by_value = {
        twin.subject.value: twin for twin in dossiers(workspace, list(twins.defer("components")), vouched_only=True)
    }
    found = []
    for dossier, known, values in zip(own, names, others, strict=True):
        seen, whole = set(dossier.statements), [dossier]
        for twin in (by_value[value] for value in values):
            added = [s for s in twin.statements if s not in seen and _is_about(known, twin, s)]
            whole.append(Dossier(twin.subject, added, {s: twin.citations[s] for s in added}, twin.about_logs))
            seen.update(added)
        found.append(whole)
    return found


# In this order. The first takes evidence out of a case, which the others must not see.
CHECKS = (discount_reported, check_findings, check_incidents, check_prose_policies, check_receipts)
COMPONENTS = f"SELECT id, {', '.join(Component._fields)} FROM records_component WHERE id = {ANY_ID}"
JUDGED_KINDS = (EvidenceKind.PROCESS, EvidenceKind.ALIGNMENT)


def _cited_log(log: Log, citing: list[Statement]) -> CitedLog:
    too_late = log.deleted_at is not None and all(statement.received_at > log.deleted_at for statement in citing)
    was_stored = log.received_at is not None
    cited = CitedLog(log.pk, log.digest, log.state, log.unreadable_records, was_stored, too_late, log.components)
    cited.component_events, cited.claimed_id, cited.parent_id = log.component_events, log.claimed_id, log.parent_id
    cited.summary = {name: getattr(log, name) for name in ("format", "events", "tool_calls", "tokens")}
    return cited


def _credential_holds(statement: Statement, needs_passkey: Callable[[], bool]) -> bool:
    """For a sign-off that was made elsewhere. The desk checked its own when they were signed."""
    with contextlib.suppress(Invalid):
        return bool(describe_sign_off(statement.claims)["passkey"]) or not needs_passkey()
    return False


def _sign_offs(
    workspace: Workspace, whole: list[Dossier], keys: dict[int, TrustedKey], needs_passkey: Callable[[], bool]
) -> list[SignedDecision]:
    def trusted(statement: Statement) -> bool:
        signers = [keys[key] for key in statement.valid_signers if key in keys]
        return any(key.secret for key in signers) or (bool(signers) and _credential_holds(statement, needs_passkey))

    return [
        SignedDecision(
            statement.digest,
            statement.claims.predicate,
            trusted=trusted(statement),
            once_trusted=statement.trust != Statement.Trust.UNVERIFIED,
        )
        for dossier in whole
        for statement in dossier.statements
        if statement.kind == EvidenceKind.SIGN_OFF
        and statement.claims.predicate.get("workspace") == str(workspace.uuid)
    ]


def _case(whole: list[Dossier], repository: str, keys: dict[int, TrustedKey]) -> Case:
    own, *twins = whole
    case = Case(own.subject.value, own.subject.pk, repository, [twin.subject.pk for twin in twins])

    def admit(dossier: Dossier, statement: Statement, logs: list[Log], counted: list[Attested]) -> bool:
        signers = [keys[key].name for key in statement.valid_signers if key in keys]
        if statement.kind not in JUDGED_KINDS or not (signers or statement.trust == Statement.Trust.REVOKED):
            return False
        on_commit = any(resource.is_commit for resource in dossier.resources(statement))
        attested = Attested(statement.digest, statement.claims, signers, [log.digest for log in logs], on_commit)
        (counted if signers else case.revoked).append(attested)
        return bool(signers)

    citing: dict[Log, list[Statement]] = {}
    for dossier in whole:
        for statement, logs in dossier.citations.items():
            if admit(dossier, statement, logs, case.statements):
                for log in logs:
                    citing.setdefault(log, []).append(statement)
    about_logs = {digest: about for dossier in whole for digest, about in dossier.about_logs.items()}
    for log, statements in citing.items():
        case.logs.append(_cited_log(log, statements))
        for statement in about_logs.get(log.digest, ()):
            admit(own, statement, [log], case.log_statements)
    return case


def _add_desk(workspace: Workspace, signed: list[Case]) -> None:
    """What decides whether their sign-offs stand: reopenings, and who is who."""
    if signed:
        reviews = Review.objects.of(workspace).filter(subject__in=[pk for case in signed for pk in case.subject_ids])
        set_aside, known = dict(reviews.values_list("subject", "set_aside")), logins(workspace)
        for case in signed:
            case.set_aside = {digest for pk in case.subject_ids for digest in set_aside.get(pk, ())}
            case.logins = known


def cases(workspace: Workspace, subjects: Sequence[Subject], repository: str | None = "") -> list[Case]:
    """With None for the repository, each subject is taken at its word. No verdict may rest on that."""
    keys = select(TrustedKey, "WHERE workspace_id = %s", [workspace.pk])
    needs_passkey = functools.cache(lambda: current_policy(workspace)[1].require_passkeys)
    places = [subject.repository if repository is None else repository for subject in subjects]
    counted = [{key.pk: key for key in keys if in_scope(place, key.repositories)} for place in places]
    found = []
    for whole, place, keys_here in zip(with_twins(workspace, subjects, counted), places, counted, strict=True):
        found.append(case := _case(whole, place, keys_here))
        case.sign_offs = _sign_offs(workspace, whole, keys_here, needs_passkey)
    _add_desk(workspace, [case for case in found if case.sign_offs])
    for check in CHECKS:
        check(workspace, found)
    return found


def logins_of(members: Iterable[Membership]) -> dict[str, str]:
    """Each member's login, by every name that they go by."""
    return {name: m.user.username for m in members for identity in m.identities for name in spellings(identity)}


def logins(workspace: Workspace) -> dict[str, str]:
    return logins_of(Membership.objects.of(workspace).select_related("user"))


def directory(workspace: Workspace, found: Sequence[Case], rules: Sequence[Rule] | None = None) -> Directory:
    """With rules given, it holds only what they need."""
    if rules is not None and not rules:
        return Directory()
    rows = execute(COMPONENTS, [list({number for case in found for log in case.logs for number in log.components})])
    known = Directory({pk: Component(*fields) for pk, *fields in rows})
    known.erased = {pk: set() for pk, component in known.components.items() if component.name in (ERASED, LEFT_OUT)}
    if known.erased:
        for cleared in Clearance.objects.of(workspace).filter(component__in=known.erased):
            known.erased[cleared.component].add(cleared.question)
    if rules is None or reads(rules, "independent_reviewers"):
        known.logins = logins(workspace)
    return known
