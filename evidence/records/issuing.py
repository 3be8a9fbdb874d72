"""The workspace's own signing keys, and the statements that it signs with them."""

from django.conf import settings

from apeportal.trail.chain import record
from apeportal.vault import secrets
from apeportal.workspaces.actors import Actor, Role
from apeportal.workspaces.locks import writing, writing_if_free
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.statements import Resource, statement
from evidence.formats.values import Json
from evidence.records.examining import read_evidence
from evidence.records.models import Envelope, Purpose, TrustedKey
from evidence.records.statements import store_evidence
from evidence.records.trust import retire_key

OWN_PURPOSES = (Purpose.ALIGNMENT, Purpose.PORTAL, Purpose.PROCESS, Purpose.SIGN_OFF)


def _key_in_use(workspace: Workspace) -> TrustedKey | None:
    return TrustedKey.objects.of(workspace).filter(secret__isnull=False, retired_at=None, revoked_at=None).last()


def own_key(workspace: Workspace) -> TrustedKey:
    """The key in use. Retiring or revoking it makes the next call generate another."""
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
    """For a page, which does not wait for a long write in order to generate one."""
    if key := _key_in_use(workspace):
        return key
    with writing_if_free(workspace) as is_free:
        return own_key(workspace) if is_free else None


def rotate_own_key(actor: Actor) -> TrustedKey:
    """What the old key signed stays verified."""
    with actor.acting(Role.ADMIN):
        retire_key(actor, own_key(actor.workspace).name)
        return own_key(actor.workspace)


def sign_statement(workspace: Workspace, content: Json) -> bytes:
    """An envelope that is not stored."""
    return dsse.sign(content, PrivateKey.from_pem(secrets.reveal(own_key(workspace).secret or b"")))


def issue(workspace: Workspace, predicate_type: str, subjects: list[Resource], predicate: Json) -> Envelope:
    """Signs a statement and stores it as evidence, in the caller's transaction."""
    with writing(workspace):
        signed = sign_statement(workspace, statement(predicate_type, subjects, predicate))
        evidence = read_evidence(dsse.parse_envelope(signed), settings.APE_PREDICATE_TYPES)
        evidence.issued = True
        return store_evidence(workspace, [evidence])[0]
