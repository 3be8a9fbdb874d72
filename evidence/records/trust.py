"""Which keys a workspace trusts, and for what."""

from collections.abc import Iterable

from django.utils import timezone

from apeportal.batching import batches
from apeportal.errors import Conflict, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.keys import PublicKey
from evidence.formats.repositories import read_patterns
from evidence.records.models import Purpose, Statement, TrustedKey
from evidence.records.revisions import revise
from evidence.records.statements import rejudge

DEFAULT_PURPOSES = (Purpose.PROCESS, Purpose.ALIGNMENT)
GRANTABLE_PURPOSES = [purpose for purpose in Purpose.values if purpose != Purpose.PORTAL]


def _read_terms(purposes: Iterable[str], repositories: Iterable[str]) -> dict[str, list[str]]:
    terms = {"purposes": sorted(map(str, set(purposes))), "repositories": sorted(read_patterns(repositories))}
    if not terms["purposes"] or not set(terms["purposes"]) <= set(GRANTABLE_PURPOSES):
        raise Invalid(f"A key is trusted for one or more of: {', '.join(GRANTABLE_PURPOSES)}.")
    return terms


def trust_key(
    actor: Actor, name: str, pem: bytes, purposes: Iterable[str] = DEFAULT_PURPOSES, repositories: Iterable[str] = ()
) -> TrustedKey:
    """Applies to what is already stored. Trusting the same key in the same way again changes nothing."""
    public = PublicKey.from_pem(pem)
    terms = _read_terms(purposes, repositories)
    if not 0 < len(name.strip()) <= 100:
        raise Invalid("A key needs a name of up to 100 characters.")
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
        rejudge(actor.workspace, Statement.objects.of(actor.workspace).filter(has_unknown_signer=True))
        record(actor, "trust.add", name, fingerprint=key.fingerprint, **terms)
    return key


def is_changeable(key: TrustedKey) -> bool:
    return key.secret is None and not key.revoked_at and Purpose.PORTAL not in key.purposes


def change_key(
    actor: Actor, name: str, purposes: Iterable[str] | None = None, repositories: Iterable[str] | None = None
) -> TrustedKey:
    """Replaces the terms that are given. They apply to all that the key has ever signed."""
    workspace = actor.workspace
    with actor.acting(Role.ADMIN):
        key = TrustedKey.objects.of(workspace).find(name=name)
        if not is_changeable(key):
            raise Conflict("A revoked key and the portal's own keys cannot be changed.")
        before = {"purposes": key.purposes, "repositories": key.repositories}
        terms = _read_terms(key.purposes if purposes is None else purposes, repositories or ())
        if repositories is None:
            terms["repositories"] = key.repositories
        if terms == before:
            return key
        key.purposes, key.repositories = terms["purposes"], terms["repositories"]
        key.save()
        signed = Statement.objects.of(workspace).filter(signers__contains=[key.pk])
        rejudge(workspace, signed)
        if terms["repositories"] != before["repositories"]:  # a subject is summed up from unlimited keys first
            for ids in batches(signed.values_list("pk", flat=True).iterator()):
                revise(workspace, statements=ids)
        workspace.revise()
        was = {f"was_{term}": value for term, value in before.items()}
        record(actor, "trust.change", name, fingerprint=key.fingerprint, **terms, **was)
    return key


def revoke_key(actor: Actor, name: str) -> int:
    """For a stolen key: what only it vouches for stops counting. Returns how many statements it had vouched for."""
    with actor.acting(Role.ADMIN):
        key = TrustedKey.objects.of(actor.workspace).find(name=name)
        key.revoked_at = key.revoked_at or timezone.now()
        key.save()
        changed = rejudge(actor.workspace, Statement.objects.of(actor.workspace).filter(signers__contains=[key.pk]))
        record(actor, "trust.revoke", name, fingerprint=key.fingerprint, statements=changed)
    return changed


def retire_key(actor: Actor, name: str) -> None:
    """What has already arrived keeps counting; what arrives later does not."""
    with actor.acting(Role.ADMIN):
        key = TrustedKey.objects.of(actor.workspace).find(name=name)
        key.retired_at = key.retired_at or timezone.now()
        key.save()
        record(actor, "trust.retire", name, fingerprint=key.fingerprint)
