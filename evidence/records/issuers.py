"""Checking an OIDC token against the keys that its issuer publishes. Call it only for an issuer that an admin named."""

import contextlib
import time
from typing import Any

import httpx
import jwt
import msgspec
from django.core.cache import cache

from apeportal.core.urls import read_receiver_url
from apeportal.errors import Forbidden, Invalid, Unavailable
from evidence.formats.values import Json, mapping, mappings, sha256, text

ALGORITHM = "RS256"
SKEW_SECONDS = 30
FETCH_SECONDS = 5
LARGEST_ANSWER = 2**20
# However many tokens name an unknown key, the issuer is asked this seldom.
PAUSE_SECONDS = 10
# A key that the issuer withdraws works this much longer or, while the issuer is away, up to the second.
FRESH_SECONDS = 300
KEPT_SECONDS = 3600


def _get(address: str) -> Json:
    deadline = time.monotonic() + FETCH_SECONDS
    body = b""
    with httpx.stream("GET", read_receiver_url(address, "issuer"), timeout=FETCH_SECONDS) as response:
        if response.status_code != 200:
            raise Invalid(f"It answered {response.status_code}")
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > LARGEST_ANSWER or time.monotonic() > deadline:
                raise Invalid("Its answer does not end")
    return mapping(msgspec.json.decode(body))


def _fetch_keys(issuer: str) -> dict[str, Json]:
    try:
        described = _get(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if described.get("issuer") != issuer:
            raise Invalid("It goes by another name")
        keys = mappings(_get(text(described.get("jwks_uri"))).get("keys"))
        if not keys:
            raise Invalid("It lists none")
    except (httpx.HTTPError, Invalid, ValueError, RecursionError) as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise Unavailable(f"The portal cannot get the keys of {issuer}: {cause}.") from None
    return {text(key.get("kid")): key for key in keys if key.get("kty") == "RSA" and key.get("use", "sig") == "sig"}


def _key(issuer: str, name: str) -> Json:
    """All processes share what was fetched, and the pause. So a stalled issuer keeps few threads waiting."""
    slot = f"issuer:{sha256(issuer.encode())}"
    fetched_at, keys = cache.get(slot, (0, {}))
    if name in keys and time.time() - fetched_at < FRESH_SECONDS:
        return keys[name]
    try:
        if not cache.add(f"{slot}:asked", True, PAUSE_SECONDS):
            raise Unavailable(cache.get(f"{slot}:failure") or f"The keys of {issuer} will be fetched again shortly.")
        try:
            keys = _fetch_keys(issuer)
        except Unavailable as outage:
            cache.set(f"{slot}:failure", str(outage), PAUSE_SECONDS)
            raise
        cache.set(slot, (time.time(), keys), KEPT_SECONDS)
    except Unavailable:
        if name not in keys:
            raise
    if name not in keys:
        raise Forbidden(f"{issuer} does not publish the key that signed this token.")
    return keys[name]


def unverified_claims(token: str) -> Json:
    """Only for finding out whose token it claims to be."""
    with contextlib.suppress(jwt.PyJWTError):
        return jwt.decode(token, options={"verify_signature": False})
    raise Forbidden("That is not an OIDC token.")


def verified_claims(token: str, issuer: str) -> Json:
    """The claims of a token that this issuer signed, and that is valid now. The caller checks its audience."""
    options: Any = {"require": ["iss", "aud", "iat", "exp", "jti"], "verify_aud": False}
    try:
        header = jwt.get_unverified_header(token)
        if header.get("alg") != ALGORITHM:
            raise Forbidden(f"The token must be signed with {ALGORITHM}.")
        key = jwt.PyJWK(_key(issuer, text(header.get("kid"))), ALGORITHM)
        return jwt.decode(token, key, [ALGORITHM], options, issuer=issuer, leeway=SKEW_SECONDS)
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
        raise Forbidden(f"The token is refused: {str(error).rstrip('.')}.") from None
