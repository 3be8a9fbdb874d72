from django.db import models

from apeportal.workspaces.models import DigestField


class Memo(models.Model):
    """A short-lived value that one request leaves for a later one. See `memos`."""

    digest = DigestField(primary_key=True)
    ciphertext = models.BinaryField()
    expires_at = models.DateTimeField(db_index=True)
