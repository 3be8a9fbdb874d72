"""The layout of an exported zip, and checking one."""

import base64
import contextlib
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
from evidence.formats.values import Json, mapping, text
from evidence.formats.zips import UNREADABLE, open_zip

BUNDLE = portal_predicate("bundle")
MANIFEST = "manifest.dsse.json"
# In a large zip this lists the envelopes and logs, as `sha256sum` writes it, and the manifest lists it in their place.
SUMS = "SHA256SUMS"
EVIDENCE = "evidence/"
KEYS = "keys/"
LOGS = "logs/"
# The workspace's identities, and the trusted roots that they name by sha256.
IDENTITIES = "identities.json"
ROOTS = "roots/"


def _as_the_portal_writes(envelope: dsse.Envelope, key: PublicKey) -> bytes:
    """No signature covers the envelope around the manifest, so only the portal's own spelling of it is accepted."""
    payload = base64.b64encode(envelope.payload).decode()
    signature = base64.b64encode(envelope.signatures[0]).decode()
    signatures = [{"keyid": key.keyid, "sig": signature}]
    return json.dumps({"payloadType": dsse.IN_TOTO, "payload": payload, "signatures": signatures}).encode()


def _verified_manifest(archive: zipfile.ZipFile, keys: dict[str, PublicKey]) -> tuple[str, Json]:
    """Verifies the manifest, and returns its signer and its statement."""
    if MANIFEST not in archive.namelist():
        raise Invalid(f"The zip has no {MANIFEST}.")
    with archive.open(MANIFEST) as file:
        raw = file.read(dsse.LARGEST_ENVELOPE + 1)
    if len(raw) > dsse.LARGEST_ENVELOPE:
        raise Invalid(f"{MANIFEST} is over the limit of {dsse.LARGEST_ENVELOPE >> 20} MB.")
    try:
        envelope = dsse.parse_envelope(raw)
    except Invalid as error:
        raise Invalid(f"{MANIFEST} was changed. {error}") from None
    signers = envelope.signers(keys)
    if not signers:
        raise Invalid("None of the given keys signed the manifest. Keys inside the zip do not count.")
    if envelope.raw != _as_the_portal_writes(envelope, keys[signers[0]]):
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
    """A member's sha256, or an empty string if it cannot be read."""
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
        name = member.orig_filename
        if name == MANIFEST:
            continue
        if name not in listed:
            yield f"{name} was added."
        elif _digest(archive, member) != listed[name] or stat.S_ISLNK(member.external_attr >> 16):
            yield f"{name} was changed."


def _keyless_signer(archive: zipfile.ZipFile, identities: list[Json], envelope: dsse.Envelope) -> Json | None:
    from evidence.formats import keyless  # other zips need not wait for X.509 to load
    from evidence.formats.identities import Identity

    for entry in identities:
        # Also without the collector's extra, which leaves the bundle among those of no known signer.
        with contextlib.suppress(Invalid):
            identity = Identity(**entry["identity"])
            if entry["root"] and not identity.difference(keyless.read_bundle(envelope).signer):
                keyless.verify_bundle(envelope, keyless.read_roots(archive.read(ROOTS + entry["root"])), identity)
                return entry
    return None


def _envelope_signers(
    archive: zipfile.ZipFile, listed: dict[str, str], given: dict[str, PublicKey]
) -> tuple[Json, Counter[str]]:
    """Counts the envelopes by who signed them, and by identity.

    This is only for information: a bundle has unverified evidence too.
    """
    bundled = [PublicKey.from_pem(archive.read(name)) for name in listed if name.startswith(KEYS)]
    keys = dict(enumerate([*given.values(), *bundled]))
    identities = json.loads(archive.read(IDENTITIES)) if IDENTITIES in listed else []
    by_fingerprint = {entry["sha256"]: entry for entry in identities}
    counts = {"given_key": 0, "bundled_key": 0, "unknown_key": 0}
    by_identity: Counter[str] = Counter()
    for name in listed:
        if not name.startswith(EVIDENCE):
            continue
        envelope = dsse.parse_envelope(archive.read(name))
        entry = None
        if signers := envelope.signers(keys):
            is_given = min(signers) < len(given)
            counts["given_key" if is_given else "bundled_key"] += 1
            entry = by_fingerprint.get(text(envelope.ci_job.get("identity"))) if is_given else None
        elif not (identities and (entry := _keyless_signer(archive, identities, envelope))):
            counts["unknown_key"] += 1
        if entry:
            by_identity[f"{entry['name']} ({entry['state']})"] += 1
    return counts, by_identity


def check_bundle(path: Path, keys: dict[str, PublicKey]) -> Json:
    try:
        with open_zip(path) as archive:
            signer, statement = _verified_manifest(archive, keys)
            listed = _listed(archive, statement)
            problems = list(_differences(archive, listed))
            envelopes, identities = ({}, {}) if problems else _envelope_signers(archive, listed, keys)
    except UNREADABLE as error:
        raise Invalid(f"The zip cannot be read: {error}.") from None
    return {
        "verified": not problems,
        "problems": problems,
        "signer": signer,
        "files": len(listed),
        "manifest": statement["predicate"],
        "envelopes": envelopes,
        "identities": identities,
    }
