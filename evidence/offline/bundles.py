"""The layout of an exported zip, and checking one."""

import base64
import hashlib
import json
import stat
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from apeportal.errors import Invalid
from evidence.formats import dsse
from evidence.formats.keys import PublicKey
from evidence.formats.statements import portal_predicate
from evidence.formats.values import Json, mapping
from evidence.formats.zips import UNREADABLE, open_zip

BUNDLE = portal_predicate("bundle")
MANIFEST = "manifest.dsse.json"
# In a large zip this lists the envelopes and logs, as `sha256sum` writes it, and the manifest lists it in their place.
SUMS = "SHA256SUMS"
EVIDENCE, KEYS, LOGS = "evidence/", "keys/", "logs/"


def _as_signed(envelope: dsse.Envelope, key: PublicKey) -> bytes:
    """No signature covers the envelope around the manifest, so only the portal's own spelling of it is accepted."""
    payload, signature = (base64.b64encode(part).decode() for part in (envelope.payload, envelope.signatures[0]))
    signatures = [{"keyid": key.keyid, "sig": signature}]
    return json.dumps({"payloadType": dsse.IN_TOTO, "payload": payload, "signatures": signatures}).encode()


def _manifest(archive: zipfile.ZipFile, keys: dict[str, PublicKey]) -> tuple[str, Json]:
    if MANIFEST not in archive.namelist():
        raise Invalid(f"The zip has no {MANIFEST}.")
    with archive.open(MANIFEST) as file:
        if len(raw := file.read(dsse.LARGEST_ENVELOPE + 1)) > dsse.LARGEST_ENVELOPE:
            raise Invalid(f"{MANIFEST} is over the limit of {dsse.LARGEST_ENVELOPE >> 20} MB.")
    try:
        envelope = dsse.parse_envelope(raw)
    except Invalid as error:
        raise Invalid(f"{MANIFEST} was changed. {error}") from None
    if not (signers := envelope.signers(keys)):
        raise Invalid("None of the given keys signed the manifest. Keys inside the zip do not count.")
    if envelope.raw != _as_signed(envelope, keys[signers[0]]):
        raise Invalid(f"{MANIFEST} was changed.")
    statement = mapping(json.loads(envelope.payload))
    if statement.get("predicateType") != BUNDLE:
        raise Invalid(f"{MANIFEST} is signed, but is not the manifest of a bundle.")
    return signers[0], statement


def _listed(archive: zipfile.ZipFile, statement: Json) -> dict[str, str]:
    """Each file's name and sha256."""
    listed = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    if SUMS in listed:
        if SUMS not in archive.namelist() or _digest(archive, SUMS) != listed[SUMS]:
            raise Invalid(f"{SUMS} was changed or removed.")
        listed |= {name: digest for digest, name in map(str.split, archive.read(SUMS).decode().splitlines())}
    return listed


def _digest(archive: zipfile.ZipFile, member: str | zipfile.ZipInfo) -> str:
    """Empty if it cannot be read."""
    try:
        with archive.open(member) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    except UNREADABLE:
        return ""


def _differences(archive: zipfile.ZipFile, listed: dict[str, str]) -> Iterator[str]:
    # Tools that pack a folder again add an empty entry for each folder in it.
    members = [member for member in archive.infolist() if not member.is_dir() or member.file_size]
    names = Counter(member.orig_filename for member in members)
    yield from (f"{name} is in the zip {times} times." for name, times in names.items() if times > 1)
    yield from (f"{name} was removed." for name in listed if name not in names)
    for member in members:
        if (name := member.orig_filename) == MANIFEST:
            continue
        if name not in listed:
            yield f"{name} was added."
        elif _digest(archive, member) != listed[name] or stat.S_ISLNK(member.external_attr >> 16):
            yield f"{name} was changed."


def _envelope_signers(archive: zipfile.ZipFile, listed: dict[str, str], given: dict[str, PublicKey]) -> Json:
    """For information: a bundle also holds evidence that the portal reports as unverified."""
    bundled = {name: PublicKey.from_pem(archive.read(name)) for name in listed if name.startswith(KEYS)}
    keys = [*(("given_key", key) for key in given.values()), *(("bundled_key", key) for key in bundled.values())]
    numbered = dict(enumerate(key for _, key in keys))
    counts = dict.fromkeys(("given_key", "bundled_key", "unknown_key"), 0)
    for name in listed:
        if name.startswith(EVIDENCE):
            signers = dsse.parse_envelope(archive.read(name)).signers(numbered)
            counts[keys[min(signers)][0] if signers else "unknown_key"] += 1
    return counts


def check_bundle(path: Path, keys: dict[str, PublicKey]) -> Json:
    try:
        with open_zip(path) as archive:
            signer, statement = _manifest(archive, keys)
            listed = _listed(archive, statement)
            problems = list(_differences(archive, listed))
            envelopes = {} if problems else _envelope_signers(archive, listed, keys)
    except UNREADABLE as error:
        raise Invalid(f"The zip cannot be read: {error}.") from None
    return {
        "verified": not problems,
        "problems": problems,
        "signer": signer,
        "files": len(listed),
        "manifest": statement["predicate"],
        "envelopes": envelopes,
    }
