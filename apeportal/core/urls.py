"""The addresses of outside servers that the portal posts to."""

import httpx

from apeportal.errors import Invalid

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def read_receiver_url(address: str, owner: str) -> httpx.URL:
    """Refuses an address at which what is sent could be overheard. `owner` is for messages, such as "adapter"."""
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        raise Invalid(f"The {owner}'s address is not a URL.") from None
    if not url.host or not (url.scheme == "https" or (url.scheme == "http" and url.host in LOOPBACK)):
        raise Invalid(f"The {owner}'s address must start with https://, or with http:// on this machine's loopback.")
    if not 0 < (url.port or 443) < 2**16:
        raise Invalid(f"The {owner}'s address has no valid port.")
    return url
