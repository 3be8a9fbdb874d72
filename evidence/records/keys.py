"""The keys that a workspace trusts, its own signing keys, and the statements that it signs."""

from collections.abc import Iterable

from django.conf import settings
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.db.locks import writing, writing_if_free
from apeportal.errors import Conflict, Invalid
from apeportal.storage import secrets
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey, PublicKey
from evidence.formats.patterns import read_patterns
from evidence.formats.statements import Resource, statement
from evidence.formats.values import Json
from evidence.records.index import reverify, store_evidence
from evidence.records.models import Envelope, Purpose, Statement, TrustedKey
from evidence.records.parse import read_evidence
from evidence.records.revisions import revise

DEFAULT_PURPOSES = (Purpose.PROCESS, Purpose.ALIGNMENT)
GRANTABLE_PURPOSES = [purpose for purpose in Purpose.values if purpose != Purpose.PORTAL]
# A sign-off is a person's act, and a receipt chain has one key throughout.
IDENTITY_PURPOSES = [str(purpose) for purpose in (Purpose.PROCESS, Purpose.ALIGNMENT, Purpose.BUILD)]
OWN_PURPOSES = (Purpose.ALIGNMENT, Purpose.PORTAL, Purpose.PROCESS, Purpose.SIGN_OFF)


def read_terms(
    purposes: Iterable[str], repositories: Iterable[str], *, is_identity: bool = False
) -> dict[str, list[str]]:
    """Checks what a key is to be trusted for, and gives it as the key's columns."""
    terms = {"purposes": sorted(map(str, set(purposes))), "repositories": sorted(read_patterns(repositories))}
    noun, allowed = ("An identity", IDENTITY_PURPOSES) if is_identity else ("A key", GRANTABLE_PURPOSES)
    if not terms["purposes"] or not set(terms["purposes"]) <= set(allowed):
        raise Invalid(f"{noun} is trusted for one or more of: {', '.join(allowed)}.")
    return terms


def check_name(name: str) -> None:
    if not 0 < len(name.strip()) <= 100:
        raise Invalid("A key needs a name of up to 100 characters.")


def trust_key(
    actor: Actor, name: str, pem: bytes, purposes: Iterable[str] = DEFAULT_PURPOSES, repositories: Iterable[str] = ()
) -> TrustedKey:
    """Trusts a public key, for what is already stored too. Doing so again in the same way changes nothing."""
    public = PublicKey.from_pem(pem)
    terms = read_terms(purposes, repositories)
    check_name(name)
    with actor.acting(Role.ADMIN):
        keys = TrustedKey.objects.of(actor.workspace)
        if same := keys.filter(fingerprint=public.fingerprint).first():
            if same.state == "trusted" and keys.filter(pk=same.pk, name=name, **terms).exists():
                return same
            known = f"This key is already known as {same.name!r}, {same.state} for {', '.join(same.purposes)}."
            advice = " To trust it for something else, change it under Keys, or with `trust change`."
            raise Conflict(known + advice if is_changeable(same) else known)
        if keys.filter(name=name).exists():
            raise Conflict(f"Another key is named {name!r}.")
        key = keys.create(workspace=actor.workspace, name=name, pem=public.pem, fingerprint=public.fingerprint, **terms)
        reverify(actor.workspace, Statement.objects.of(actor.workspace).filter(has_unknown_signer=True))
        record(actor, "trust.add", name, fingerprint=key.fingerprint, **terms)
    return key


def is_changeable(key: TrustedKey) -> bool:
    return key.secret is None and not key.revoked_at and Purpose.PORTAL not in key.purposes


def change_key(
    actor: Actor, name: str, purposes: Iterable[str] | None = None, repositories: Iterable[str] | None = None
) -> TrustedKey:
    """Changes what a key is trusted for, where that is given. It applies to all that the key has ever signed."""
    workspace = actor.workspace
    with actor.acting(Role.ADMIN):
        key = TrustedKey.objects.of(workspace).find(name=name)
        if not is_changeable(key):
            raise Conflict("A revoked key and the portal's own keys cannot be changed.")
        before = {"purposes": key.purposes, "repositories": key.repositories}
        purposes = key.purposes if purposes is None else purposes
        terms = read_terms(purposes, repositories or (), is_identity=bool(key.identity))
        if repositories is None:
            terms["repositories"] = key.repositories
        if key.identity and terms["repositories"] != key.repositories:
            raise Invalid(f"An identity counts only in its own repository, {key.repositories[0]}.")
        if terms == before:
            return key
        key.purposes = terms["purposes"]
        key.repositories = terms["repositories"]
        key.save()
        signed = Statement.objects.of(workspace).filter(signers__contains=[key.pk])
        reverify(workspace, signed)
        if terms["repositories"] != before["repositories"]:  # a subject is summed up from unlimited keys first
            for ids in batches(signed.values_list("pk", flat=True).iterator()):
                revise(workspace, statements=ids)
        workspace.revise()
        was = {f"was_{term}": value for term, value in before.items()}
        record(actor, "trust.change", name, fingerprint=key.fingerprint, **terms, **was)
    return key


def revoke_key(actor: Actor, name: str) -> int:
    """Revokes a stolen key: what only it signed stops counting. Returns how many statements that changed."""
    with actor.acting(Role.ADMIN):
        key = TrustedKey.objects.of(actor.workspace).find(name=name)
        key.revoked_at = key.revoked_at or timezone.now()
        key.save()
        changed = reverify(actor.workspace, Statement.objects.of(actor.workspace).filter(signers__contains=[key.pk]))
        record(actor, "trust.revoke", name, fingerprint=key.fingerprint, statements=changed)
    return changed


def retire_key(actor: Actor, name: str) -> None:
    """Retires a key. What has already arrived keeps counting; what arrives later does not."""
    with actor.acting(Role.ADMIN):
        key = TrustedKey.objects.of(actor.workspace).find(name=name)
        key.retired_at = key.retired_at or timezone.now()
        key.save()
        record(actor, "trust.retire", name, fingerprint=key.fingerprint)


def _key_in_use(workspace: Workspace) -> TrustedKey | None:
    return TrustedKey.objects.of(workspace).filter(secret__isnull=False, retired_at=None, revoked_at=None).last()


def own_key(workspace: Workspace) -> TrustedKey:
    """The key with which the portal signs. Once it is retired or revoked, the next call generates another."""
    if key := _key_in_use(workspace):
        return key
    with writing(workspace):
        if key := _key_in_use(workspace):
            return key
        private = PrivateKey.generate()
        fingerprint = private.public.fingerprint
        key = TrustedKey.objects.create(
            workspace=workspace,
            name=f"portal-{fingerprint[:8]}",
            pem=private.public.pem,
            fingerprint=fingerprint,
            purposes=list(OWN_PURPOSES),
            secret=secrets.conceal(private.pem),
        )
        record(Actor.portal(workspace), "trust.generate", key.name, fingerprint=fingerprint)
        return key


def own_key_at_hand(workspace: Workspace) -> TrustedKey | None:
    """As `own_key`, but None if generating it would mean waiting for a long write. For pages."""
    if key := _key_in_use(workspace):
        return key
    with writing_if_free(workspace) as is_free:
        return own_key(workspace) if is_free else None


def rotate_own_key(actor: Actor) -> TrustedKey:
    """Retires the portal's signing key and generates a new one. What the old key signed stays verified."""
    with actor.acting(Role.ADMIN):
        retire_key(actor, own_key(actor.workspace).name)
        return own_key(actor.workspace)


def sign_statement(workspace: Workspace, content: Json) -> bytes:
    """Signs a statement with the portal's key, and returns the envelope without storing it."""
    return dsse.sign(content, PrivateKey.from_pem(secrets.reveal(own_key(workspace).secret or b"")))


def issue(workspace: Workspace, predicate_type: str, subjects: list[Resource], predicate: Json) -> Envelope:
    """Signs a statement and stores it as evidence, in the caller's transaction."""
    with writing(workspace):
        signed = sign_statement(workspace, statement(predicate_type, subjects, predicate))
        evidence = read_evidence(dsse.parse_envelope(signed), settings.APE_PREDICATE_TYPES)
        evidence.issued = True
        return store_evidence(workspace, [evidence])[0]
