"""The keys that a workspace trusts, its own signing keys, and the statements that it signs.

Its key may be remote. So `sign_evidence` comes before the write lock, and `store_issued` under it.
"""

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from apeportal.core.batching import batches
from apeportal.db.locks import writing, writing_if_free
from apeportal.errors import Conflict, Invalid
from apeportal.storage import secrets
from apeportal.trail.chain import record
from apeportal.trail.models import Entry
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey, PublicKey, SigningKey
from evidence.formats.patterns import read_patterns
from evidence.formats.statements import Resource, statement
from evidence.formats.values import Json
from evidence.records import key_ledger
from evidence.records.index import reverify, store_evidence
from evidence.records.models import Envelope, Purpose, Statement, TrustedKey
from evidence.records.parse import Evidence, read_evidence
from evidence.records.remote_keys import RemoteKey, SignerAway, find_key
from evidence.records.revisions import revise

DEFAULT_PURPOSES = (Purpose.PROCESS, Purpose.ALIGNMENT)
GRANTABLE_PURPOSES = [purpose for purpose in Purpose.values if purpose not in (Purpose.GATE, Purpose.PORTAL)]
# A sign-off is a person's act, and a receipt chain has one key throughout.
IDENTITY_PURPOSES = [str(purpose) for purpose in (Purpose.PROCESS, Purpose.ALIGNMENT, Purpose.BUILD, Purpose.GATE)]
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
    return not key.is_own and not key.revoked_at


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
        key_ledger.append(workspace, key)
    return key


def revoke_key(actor: Actor, name: str) -> int:
    """Revokes a stolen key: what only it signed stops counting. Returns how many statements that changed."""
    with actor.acting(Role.ADMIN):
        key = TrustedKey.objects.of(actor.workspace).find(name=name)
        key.revoked_at = key.revoked_at or timezone.now()
        key.save()
        changed = reverify(actor.workspace, Statement.objects.of(actor.workspace).filter(signers__contains=[key.pk]))
        record(actor, "trust.revoke", name, fingerprint=key.fingerprint, statements=changed)
        key_ledger.append(actor.workspace, key)
    return changed


def _envelopes_of(key: TrustedKey) -> set[str]:
    signed = Envelope.objects.of(key.workspace).filter(statement__signers__contains=[key.pk])
    return set(signed.values_list("digest", flat=True))


def retire_key(actor: Actor, name: str) -> None:
    """Retires a key. What has already arrived keeps counting; what arrives later does not."""
    with actor.acting(Role.ADMIN):
        key = TrustedKey.objects.of(actor.workspace).find(name=name)
        if key.retired_at is None:
            key.retired_at = timezone.now()
            key.save()
            if not key.is_own:  # a restored portal has no later key of its own to sign with
                key_ledger.append(actor.workspace, key, _envelopes_of(key))
        record(actor, "trust.retire", name, fingerprint=key.fingerprint)


def _own_keys(workspace: Workspace) -> QuerySet[TrustedKey]:
    return TrustedKey.objects.of(workspace).filter(purposes__contains=[Purpose.PORTAL]).order_by("pk")


def _key_in_use(workspace: Workspace) -> TrustedKey | None:
    can_sign = Q(secret__isnull=False) | Q(signer__isnull=False)
    return _own_keys(workspace).filter(can_sign, retired_at=None, revoked_at=None).last()


def _add_own_key(workspace: Workspace, public: PublicKey, **private: Any) -> TrustedKey:
    return TrustedKey.objects.create(
        workspace=workspace,
        name=f"portal-{public.fingerprint[:8]}",
        pem=public.pem,
        fingerprint=public.fingerprint,
        purposes=list(OWN_PURPOSES),
        **private,
    )


def _generate_own_key(workspace: Workspace) -> TrustedKey:
    private = PrivateKey.generate()
    key = _add_own_key(workspace, private.public, secret=secrets.conceal(private.pem))
    record(Actor.portal(workspace), "trust.generate", key.name, fingerprint=key.fingerprint)
    key_ledger.append(workspace, key)
    return key


def signs_remotely(workspace: Workspace) -> bool:
    """Whether its latest key is in an HSM or a KMS. No generated key then takes its place unasked."""
    last = _own_keys(workspace).last()
    return bool(last and last.signer)


def own_key(workspace: Workspace) -> TrustedKey:
    """The key with which the portal signs. Once a generated one is retired or revoked, the next call makes another."""
    if key := _key_in_use(workspace):
        return key
    if signs_remotely(workspace):
        raise SignerAway("The portal's key was withdrawn. An admin names the next with `trust rotate --signer`.")
    with writing(workspace):
        return _key_in_use(workspace) or _generate_own_key(workspace)


def own_key_at_hand(workspace: Workspace) -> TrustedKey | None:
    """As `own_key`, but None if there is none, or generating it would mean waiting for a long write. For pages."""
    if key := _key_in_use(workspace):
        return key
    with contextlib.suppress(SignerAway), writing_if_free(workspace) as is_free:
        return own_key(workspace) if is_free else None
    return None


def _retire_own_key(actor: Actor) -> None:
    """Also forgets the private halves of the earlier keys, which nothing needs."""
    if key := _key_in_use(actor.workspace):
        retire_key(actor, key.name)
    _own_keys(actor.workspace).update(secret=None)


def rotate_own_key(actor: Actor, *, leave_signer: bool = False) -> TrustedKey:
    """Retires the portal's signing key and generates a new one. What the old key signed stays verified."""
    with actor.acting(Role.ADMIN):
        if signs_remotely(actor.workspace) and not leave_signer:
            raise Conflict("The portal's key is in an HSM or a KMS. Run `trust rotate` with --signer or --local.")
        _retire_own_key(actor)
        return _generate_own_key(actor.workspace)


def use_signer(actor: Actor, uri: str) -> TrustedKey:
    """Signs with a key in an HSM or a KMS from now on. For the key in use, only its address changes."""
    actor.require(Role.ADMIN)
    workspace = actor.workspace
    remote = find_key(uri)
    _try_out(remote)
    signer = {"uri": remote.uri, "scheme": remote.scheme}
    same = TrustedKey.objects.filter(fingerprint=remote.public.fingerprint)
    with actor.acting(Role.ADMIN):
        if same.exclude(workspace=workspace).filter(purposes__contains=[Purpose.PORTAL]).exists():
            raise Conflict("That key is another workspace's. Each needs its own, or could sign for the other.")
        if key := same.filter(workspace=workspace).first():
            if key != _key_in_use(workspace):
                raise Conflict(f"That key is already known as {key.name!r}, and is {key.state}. Make a new one.")
            key.signer, key.secret = signer, None
            key.save()
        else:
            _retire_own_key(actor)
            key = _add_own_key(workspace, remote.public, signer=signer)
            # After a restore with no ledger, what it signed since the backup has come back from a registry.
            reverify(workspace, Statement.objects.of(workspace).filter(has_unknown_signer=True))
        record(actor, "trust.signer", key.name, fingerprint=key.fingerprint, signer=remote.uri)
        key_ledger.append(workspace, key)
    return key


def _reapply_terms(actor: Actor, key: TrustedKey, entries: list[key_ledger.KeyEntry]) -> None:
    """Brings a key of somebody else's to where these entries, oldest first, leave it."""
    changes = Entry.objects.of(actor.workspace).filter(action="trust.change", target=key.name)
    latest = entries[-1]
    if not changes.filter(at__gt=latest.at).exists():  # the log store may have missed a change that the backup has
        change_key(actor, key.name, latest.purposes, None if key.identity else latest.repositories)
    if key.retired_at is None and (retirement := next((entry for entry in entries if entry.retired_at), None)):
        awaited = sorted(set(retirement.arrived) - _envelopes_of(key))
        TrustedKey.objects.filter(pk=key.pk).update(retired_at=retirement.retired_at, awaited=awaited)
        record(actor, "trust.retire", key.name, fingerprint=key.fingerprint)


def reapply_key_ledger(workspace: Workspace) -> None:
    """Changes, retires and revokes again, and goes back to the HSM or KMS, where a restore has undone that.

    It calls no signer. The portal's restored key is not retired, or what it signed after the backup would not count
    when a registry brings it back. For the same reason, a key that it generated since gets its public half back.
    """
    actor = Actor.portal(workspace)
    keys = TrustedKey.objects.of(workspace)
    with actor.acting():
        entries = key_ledger.entries(workspace)
        for changeable in filter(is_changeable, keys.all()):
            if since := [e for e in entries if e.fingerprint == changeable.fingerprint and e.at > changeable.added_at]:
                _reapply_terms(actor, changeable, since)
        for entry in entries:
            key = keys.filter(fingerprint=entry.fingerprint).first()
            if entry.is_revoked:
                if key and not key.revoked_at and key.added_at < entry.at:
                    revoke_key(actor, key.name)
            elif entry.signer and (key is None or (key == _key_in_use(workspace) and key.signer != entry.signer)):
                _own_keys(workspace).update(secret=None, signer=None)
                key = key or _add_own_key(workspace, PublicKey.from_pem(entry.pem.encode()))
                keys.filter(pk=key.pk).update(signer=entry.signer, added_at=min(key.added_at, entry.at))
                record(actor, "trust.signer", key.name, fingerprint=key.fingerprint, signer=entry.signer["uri"])
            elif key is None and Purpose.PORTAL in (entry.purposes or ()):
                key = _add_own_key(workspace, PublicKey.from_pem(entry.pem.encode()))
                keys.filter(pk=key.pk).update(added_at=entry.at)
                record(actor, "trust.add", key.name, fingerprint=key.fingerprint, purposes=key.purposes)


def _private_half(key: TrustedKey) -> SigningKey:
    if key.signer:
        return RemoteKey(public=key.public, **key.signer)
    return PrivateKey.from_pem(secrets.reveal(key.secret or b""))


def _try_out(private: SigningKey) -> None:
    private.sign(b"apeportal tries its key")  # no DSSE verifier would take this for a statement


def require_signer(workspace: Workspace) -> None:
    """Raises `SignerAway` unless the key signs now. For work that cannot be taken back if it then fails to."""
    _try_out(_private_half(own_key(workspace)))


def sign_statement(workspace: Workspace, content: Json) -> bytes:
    """Signs a statement with the portal's key, and returns the envelope without storing it."""
    return dsse.sign(content, _private_half(own_key(workspace)))


class Signed(NamedTuple):
    """Evidence that the portal has signed, and not yet stored."""

    key: TrustedKey
    evidence: Evidence


def sign_evidence(workspace: Workspace, predicate_type: str, subjects: list[Resource], predicate: Json) -> Signed:
    key = own_key(workspace)
    envelope = dsse.sign(statement(predicate_type, subjects, predicate), _private_half(key))
    evidence = read_evidence(dsse.parse_envelope(envelope), settings.APE_PREDICATE_TYPES)
    evidence.issued = True
    return Signed(key, evidence)


def store_issued(workspace: Workspace, signed: Signed) -> Envelope:
    """Stores it in the caller's transaction. Signed by a key that has just been retired, it would never count."""
    with writing(workspace):
        if signed.key != _key_in_use(workspace):
            raise SignerAway("The portal's key was replaced just now. Try again.")
        new = store_evidence(workspace, [signed.evidence])
        return new[0] if new else Envelope.objects.of(workspace).get(digest=signed.evidence.envelope.digest)


def issue(workspace: Workspace, predicate_type: str, subjects: list[Resource], predicate: Json) -> Envelope:
    """Signs a statement and stores it as evidence. For a caller that does not have the write lock."""
    return store_issued(workspace, sign_evidence(workspace, predicate_type, subjects, predicate))
