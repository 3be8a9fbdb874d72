"""Whose signatures count."""

from datetime import datetime
from functools import cached_property

from django.contrib.postgres.fields import ArrayField
from django.db import models

from apeportal.workspaces.models import DigestField, WorkspaceModel
from evidence.formats.keys import PublicKey


class Purpose(models.TextChoices):
    PROCESS = "process"
    ALIGNMENT = "alignment"
    SIGN_OFF = "sign-off"
    RECEIPT = "receipt"
    # Provenance, release attestations and deployments.
    BUILD = "build"
    # For an identity whose jobs only ask the gate. It vouches for nothing.
    GATE = "gate"
    # Deletion records and the portal's other statements about itself. Only its own keys have this.
    PORTAL = "portal"


class TrustedRoot(WorkspaceModel):
    """Sigstore's authorities, as an admin gave them. Many identities share one."""

    digest = DigestField()
    body = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint("workspace", "digest", name="trusted_root_digest")]


class TrustedKey(WorkspaceModel):
    """A public key, or a CI job's identity, which has no `pem`, and may have a trusted root."""

    name = models.TextField()
    pem = models.TextField()
    # The fields of `evidence.formats.identities.Identity`.
    identity = models.JSONField(null=True)
    root = models.ForeignKey(TrustedRoot, models.PROTECT, null=True, related_name="+", db_index=False)
    fingerprint = DigestField()
    purposes = ArrayField(models.TextField(choices=Purpose))
    # Repository names or globs. A limited key counts only at a gate that is told the repository.
    repositories = ArrayField(models.TextField(), default=list)
    # The private half, encrypted, if this is one of the workspace's own signing keys.
    secret = models.BinaryField(null=True)
    # In place of that, where an HSM or a KMS keeps it: the `uri` and `scheme` of a `RemoteKey`.
    signer = models.JSONField(null=True)
    added_at = models.DateTimeField(auto_now_add=True)
    retired_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True)
    # The envelopes that had arrived before it was retired, and that a restore discarded. They count if they return.
    awaited = ArrayField(DigestField(), default=list, db_default=[])

    class Meta:
        verbose_name = "key"
        constraints = [
            models.UniqueConstraint("workspace", "name", name="key_name"),
            models.UniqueConstraint("workspace", "fingerprint", name="key_fingerprint"),
        ]

    @cached_property
    def public(self) -> PublicKey:
        return PublicKey.from_pem(self.pem.encode())

    @property
    def is_own(self) -> bool:
        """Whether the portal signs with it, or once did."""
        return Purpose.PORTAL in self.purposes

    @cached_property
    def _awaited(self) -> frozenset[str]:
        return frozenset(self.awaited)

    def is_too_late(self, envelope: str, received_at: datetime) -> bool:
        """Whether the envelope with this digest first arrived after the key was retired."""
        return self.retired_at is not None and received_at > self.retired_at and envelope not in self._awaited

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "retired" if self.retired_at else "trusted"


class JobSignIn(WorkspaceModel):
    """A CI job that has shown its OIDC token. The row outlasts the token, which therefore serves only once."""

    # The sha256 of the token's issuer and id, and that of the secret which the job chose.
    spent = DigestField(unique=True)
    hash = DigestField(unique=True)
    # The fields of `evidence.formats.identities.Signer`.
    signer = models.JSONField()
    # The claims that tell one run from the next, for the trail.
    run = models.JSONField()
    expires_at = models.DateTimeField(db_index=True)

    is_authenticated = True  # DRF asks this of a caller
