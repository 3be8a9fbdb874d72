"""Short-lived values that one request leaves for a later one.

Each is encrypted under a key made from its name, which is not stored. A name holds something random that only the
browser has, so a memo cannot be read from the database or a backup, even with the root secret.
"""

from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apeportal.vault import cipher
from apeportal.web.models import Memo


def _digest(name: str) -> str:
    return salted_hmac("apeportal.web.memos.digest", name, algorithm="sha256").hexdigest()


def _key(name: str) -> bytes:
    return salted_hmac("apeportal.web.memos.key", name, algorithm="sha256").digest()


def _named(name: str) -> QuerySet[Memo]:
    return Memo.objects.filter(digest=_digest(name))


def write(name: str, value: bytes, lifetime: timedelta) -> None:
    now = timezone.now()
    Memo.objects.filter(expires_at__lte=now).delete()
    Memo(digest=_digest(name), ciphertext=cipher.encrypt(value, _key(name)), expires_at=now + lifetime).save()


def read(name: str) -> bytes | None:
    memo = _named(name).filter(expires_at__gt=timezone.now()).first()
    return cipher.decrypt(bytes(memo.ciphertext), _key(name)) if memo else None


def discard(name: str) -> bool:
    """True for the one caller that removed it."""
    removed, _ = _named(name).delete()
    return removed > 0
