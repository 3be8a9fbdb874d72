from typing import Any

import msgspec
from django.utils.crypto import salted_hmac


def keyed_hash(value: Any) -> str:
    """Recognises a repeat, but gives a copy of the database nothing to check a guess against."""
    encoded = msgspec.json.encode(value, order="sorted")
    return salted_hmac("evidence.runtime.reporting", encoded, algorithm="sha256").hexdigest()
