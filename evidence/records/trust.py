"""Which keys a workspace trusts, and for what."""

from collections.abc import Iterable

from django.utils import timezone

from apeportal.errors import Conflict, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.keys import PublicKey
from evidence.formats.repositories import read_patterns
from evidence.records.models import Purpose, Statement, TrustedKey
from evidence.records.statements import rejudge

DEFAULT_PURPOSES = (Purpose.PROCESS, Purpose.ALIGNMENT)
GRANTABLE_PURPOSES = [purpose for purpose in Purpose.values if purpose != Purpose.PORTAL]


def trust_key(
    actor: Actor, name: str, pem: bytes, purposes: Iterable[str] = DEFAULT_PURPOSES, repositories: Iterable[str] = ()
) -> TrustedKey:
    """Applies to what is already stored. Trusting the same key in the same way again changes nothing."""
    public = PublicKey.from_pem(pem)
    terms = {"purposes": sorted(map(str, set(purposes))), "repositories": sorted(read_patterns(repositories))}
    if not 0 < len(name.strip()) <= 100:
        raise Invalid("A key needs a name of up to 100 characters.")
    if not terms["purposes"] or not set(terms["purposes"]) <= set(GRANTABLE_PURPOSES):
        raise Invalid(f"A key is trusted for one or more of: {', '.join(GRANTABLE_PURPOSES)}.")
    with actor.acting(Role.ADMIN):
        keys = TrustedKey.objects.of(actor.workspace)
        if same := keys.filter(fingerprint=public.fingerprint).first():
            if same.state == "trusted" and keys.filter(pk=same.pk, name=name, **terms).exists():
                return same
            raise Conflict(f"This key is already known as {same.name!r}, {same.state} for {', '.join(same.purposes)}.")
        if keys.filter(name=name).exists():
            raise Conflict(f"Another key is named {name!r}.")
        key = keys.create(workspace=actor.workspace, name=name, pem=public.pem, fingerprint=public.fingerprint, **terms)
        rejudge(actor.workspace, Statement.objects.of(actor.workspace).filter(has_unknown_signer=True))
        record(actor, "trust.add", name, fingerprint=key.fingerprint, **terms)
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
