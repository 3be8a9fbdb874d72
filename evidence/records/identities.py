"""Trusting a CI job's identity, which then counts like a key that is limited to the job's repository."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from django.utils import timezone

from apeportal.db.locks import READER_PATIENCE, writing_if_free
from apeportal.errors import Conflict, Invalid
from apeportal.trail.chain import record
from apeportal.workspaces.actors import Actor, Role
from evidence.formats.dsse import parse_envelope
from evidence.formats.identities import GITHUB_ACTIONS, Identity, read_identity
from evidence.formats.keyless import read_roots
from evidence.formats.values import sha256, timestamp
from evidence.records.index import reverify
from evidence.records.keys import check_name, read_terms
from evidence.records.models import Envelope, Purpose, Statement, TrustedKey, TrustedRoot
from evidence.records.verification import Keyring, identity_of


def _stored_root(actor: Actor, data: bytes) -> TrustedRoot:
    roots = TrustedRoot.objects.of(actor.workspace)
    return roots.get_or_create(workspace=actor.workspace, digest=sha256(data), defaults={"body": data})[0]


def _trusted_before(actor: Actor, identity: Identity) -> TrustedKey | None:
    """The latest row for the same job, whatever its state."""
    keys = TrustedKey.objects.of(actor.workspace).filter(identity__repository=identity.repository).order_by("-pk")
    same = (key for key in keys if replace(identity_of(key), since="").fingerprint == identity.fingerprint)
    return next(same, None)


def _renewed(known: TrustedKey, name: str, purposes: list[str], identity: Identity) -> Identity:
    was = identity_of(known)
    if known.name != name or purposes not in ([], known.purposes):
        raise Conflict(f"This identity is already known as {known.name!r}, for {', '.join(known.purposes)}.")
    if was.repository_id and identity.repository_id not in ("", was.repository_id):
        raise Conflict(f"{name} is pinned to the repository id {was.repository_id}. Retire it, and trust a new one.")
    return replace(was, repository_id=was.repository_id or identity.repository_id)


def _require_ref_on_github(identity: Identity) -> None:
    """Says now what its jobs would be told when they try to sign."""
    if identity.issuer.startswith(GITHUB_ACTIONS) and not identity.has_ref:
        raise Invalid(
            "Name the workflow with its ref, such as .github/workflows/apeportal.yml@refs/heads/main. "
            "Otherwise whoever can push a branch could edit it, and sign."
        )


def _verify_bundles_again(actor: Actor) -> None:
    """Every keyless bundle is among these statements, and so is what the portal signed for an identity that it lost."""
    reverify(actor.workspace, Statement.objects.of(actor.workspace).filter(has_unknown_signer=True))


def trust_identity(
    actor: Actor,
    name: str,
    trusted_root: bytes | None,
    issuer: str,
    repository: str,
    workflow: str = "",
    purposes: Iterable[str] = (),
    environment: str = "",
    repository_id: str = "",
) -> TrustedKey:
    """Trusts an identity's OIDC tokens and, with a trusted root, its keyless bundles, stored ones too.

    Doing so again replaces its trusted root, or pins its repository's id.
    """
    actor.require(Role.ADMIN)
    workspace = actor.workspace
    check_name(name)
    identity = read_identity(issuer, repository, workflow, environment, repository_id)
    purposes = sorted(map(str, set(purposes)))
    usual = [Purpose.PROCESS if trusted_root is None else Purpose.BUILD]
    terms = read_terms(purposes or usual, [identity.repository], is_identity=True)
    if trusted_root is None:
        from apeportal.core.urls import read_receiver_url  # slow to load, and every import needs this module

        read_receiver_url(identity.issuer, "issuer")
    else:
        read_roots(trusted_root)
    with actor.acting(Role.ADMIN):
        root = None if trusted_root is None else _stored_root(actor, trusted_root)
        key = _trusted_before(actor, identity)
        if key and key.state == "trusted":
            identity = _renewed(key, name, purposes, identity)
            root = root or key.root
            if (root, identity) == (key.root, identity_of(key)):
                return key
            action = "trust.change"
        elif taken := TrustedKey.objects.of(workspace).filter(name=name).first():
            raise Conflict(f"Another key is named {name!r}, and is {taken.state}.")
        else:
            if root is None and terms["purposes"] != [Purpose.GATE]:
                _require_ref_on_github(identity)
            identity = replace(identity, since=timestamp(timezone.now()) if key else "")
            key = TrustedKey(workspace=workspace, name=name, fingerprint=identity.fingerprint, **terms)
            action = "trust.add"
        key.root, key.identity = root, asdict(identity)
        key.save()
        _verify_bundles_again(actor)
        said = {"fingerprint": key.fingerprint, "purposes": key.purposes, "root": root and root.digest}
        record(actor, action, name, **said, **key.identity)
        if latest := Envelope.objects.of(workspace).filter(statement__signers__contains=[key.pk]).order_by("pk").last():
            keyring = Keyring(workspace)
            keyring.identities(parse_envelope(bytes(latest.body)))
            pin_repositories(actor, keyring)
            key.refresh_from_db()
    return key


def pin_repository(actor: Actor, key: TrustedKey, repository_id: str) -> None:
    """Pins an identity to the id in its first token or bundle. During a long write, that is left to the next."""
    if identity_of(key).repository_id or not repository_id:
        return
    with writing_if_free(actor.workspace, READER_PATIENCE) as is_free:
        key.refresh_from_db()
        if is_free and not identity_of(key).repository_id:
            key.identity = asdict(replace(identity_of(key), repository_id=repository_id))
            key.save(update_fields=["identity"])
            if key.root_id:
                _verify_bundles_again(actor)
            record(actor, "trust.pin", key.name, fingerprint=key.fingerprint, repository_id=repository_id)


def pin_repositories(actor: Actor, keyring: Keyring) -> None:
    """Call it once the keyring has seen some bundles, and before they are stored."""
    for key, repository_id in keyring.ids_to_pin.items():
        pin_repository(actor, key, repository_id)
