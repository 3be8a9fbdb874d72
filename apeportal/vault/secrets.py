"""Small secrets kept in the database (signing keys, credentials), encrypted under the portal's root secret."""

from django.utils.crypto import salted_hmac

from apeportal.vault import cipher


def _key(root_secret: str | None = None) -> bytes:
    return salted_hmac("apeportal.vault.secrets", "v1", root_secret, algorithm="sha256").digest()


def conceal(secret: bytes) -> bytes:
    return cipher.encrypt(secret, _key())


def reveal(stored: bytes | memoryview) -> bytes:
    return cipher.decrypt(bytes(stored), _key())


def opens(stored: bytes | memoryview, root_secret: str) -> bool:
    try:
        cipher.decrypt(bytes(stored), _key(root_secret))
    except cipher.Damaged:
        return False
    return True
