from datetime import timedelta

from django.db import models
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apeportal.storage import cipher
from apeportal.workspaces.models import DigestField


def _digest(name: str) -> str:
    return salted_hmac("apeportal.web.memos.digest", name, algorithm="sha256").hexdigest()


def _key(name: str) -> bytes:
    return salted_hmac("apeportal.web.memos.key", name, algorithm="sha256").digest()


class Memo(models.Model):
    """A short-lived value that one request leaves for a later one.

    It is encrypted under a key made from its name, which is not stored. A name holds something random that only the
    browser has, so a memo cannot be read from the database or a backup, even with the root secret.
    """

    digest = DigestField(primary_key=True)
    ciphertext = models.BinaryField()
    expires_at = models.DateTimeField(db_index=True)

    @classmethod
    def write(cls, name: str, value: bytes, lifetime: timedelta) -> None:
        now = timezone.now()
        cls.objects.filter(expires_at__lte=now).delete()
        cls(digest=_digest(name), ciphertext=cipher.encrypt(value, _key(name)), expires_at=now + lifetime).save()

    @classmethod
    def read(cls, name: str) -> bytes | None:
        memo = cls.objects.filter(digest=_digest(name), expires_at__gt=timezone.now()).first()
        return cipher.decrypt(bytes(memo.ciphertext), _key(name)) if memo else None

    @classmethod
    def discard(cls, name: str) -> bool:
        """Removes a memo. True for the one caller that did so."""
        removed, _ = cls.objects.filter(digest=_digest(name)).delete()
        return removed > 0
