"""Trusting a CI job's identity, which then counts like a key that is limited to the job's repository."""

from collections.abc import Iterable
from dataclasses import asdict

from apeportal.errors import Conflict
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.identities import read_identity
from evidence.formats.keyless import read_roots
from evidence.formats.values import canonical, sha256
from evidence.records.index import reverify
from evidence.records.keys import check_name, read_terms
from evidence.records.models import Purpose, Statement, TrustedKey, TrustedRoot

DEFAULT_IDENTITY_PURPOSES = (Purpose.BUILD,)


def _stored_root(actor: Actor, data: bytes) -> TrustedRoot:
    roots = TrustedRoot.objects.of(actor.workspace)
    return roots.get_or_create(workspace=actor.workspace, digest=sha256(data), defaults={"body": data})[0]


def _check_is_renewal(known: TrustedKey, name: str, purposes: list[str]) -> None:
    if known.state != "trusted" or known.name != name or purposes not in ([], known.purposes):
        raise Conflict(
            f"This identity is already known as {known.name!r}, {known.state} for {', '.join(known.purposes)}."
        )


def trust_identity(
    actor: Actor,
    name: str,
    trusted_root: bytes,
    issuer: str,
    repository: str,
    workflow: str = "",
    purposes: Iterable[str] = (),
) -> TrustedKey:
    """Trusts an identity, for what is already stored too. Doing so again replaces its trusted root."""
    actor.require(Role.ADMIN)
    workspace = actor.workspace
    check_name(name)
    identity = asdict(read_identity(issuer, repository, workflow))
    fingerprint = sha256(canonical(identity))
    purposes = sorted(map(str, set(purposes)))
    terms = read_terms(purposes or DEFAULT_IDENTITY_PURPOSES, [identity["repository"]], is_identity=True)
    read_roots(trusted_root)
    with actor.acting(Role.ADMIN):
        keys = TrustedKey.objects.of(workspace)
        root = _stored_root(actor, trusted_root)
        if key := keys.filter(fingerprint=fingerprint).first():
            _check_is_renewal(key, name, purposes)
            if key.root_id == root.pk:
                return key
            action = "trust.change"
        elif keys.filter(name=name).exists():
            raise Conflict(f"Another key is named {name!r}.")
        else:
            key = TrustedKey(workspace=workspace, name=name, fingerprint=fingerprint, identity=identity, **terms)
            action = "trust.add"
        key.root = root
        key.save()
        reverify(workspace, Statement.objects.of(workspace).filter(has_unknown_signer=True))
        record(actor, action, name, fingerprint=fingerprint, purposes=key.purposes, root=root.digest, **identity)
    return key
