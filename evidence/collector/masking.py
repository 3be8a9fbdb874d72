"""Replacing the secrets in a log before it leaves the machine.

A record is masked by what it and the records before it hold, and every other byte stays. So the masked snapshots of a
growing log are prefixes of one another, and a log with no secret keeps its digest. A session's other files are also
masked by what its first holds.
"""

import codecs
import contextlib
import hashlib
import hmac
import json
import re
from pathlib import Path
from typing import Any

import msgspec

from evidence.collector.state import replace_file
from evidence.findings.detection import PLACEHOLDER, Detection, detect_secrets, placeholder, scannable, without_overlaps
from evidence.formats.json_records import Record, read_records
from evidence.formats.packing import unpacked

MOST_REMEMBERED = 500
# A value that is worth looking for again. `postgres` is also a word, and `base64Encoded` a name in code.
DISTINCTIVE = re.compile(r"(?![A-Za-z]+\d+[A-Z][A-Za-z]+$)(?=.*\d)(?=.*[A-Za-z])[^\s\ud800-\udfff]{8,}")
# A private key's full lines and its last one, less a diff's sign. A patch lists them one by one.
KEY_LINES = re.compile(rb"[A-Za-z0-9/](?:[A-Za-z0-9+/]{58,}=*|[A-Za-z0-9+/]{7,}=*(?=[\W\d]{1,20}END ))")
LEADING_BYTES = codecs.BOM_UTF8 + b" \t\r\n"
# Readers go by these members, so a secret that merely equals one of them is left there.
STRUCTURE = re.compile(r"(?:.*_)?(?:id|uuid|type|model|version|cwd|timestamp)|.*(?:Id|Uuid)")


def _name_of(member: str, parent: dict, outer_name: str) -> str:
    """OpenTelemetry names a string by its attribute's key: {"key": "password", "value": {"stringValue": "..."}}."""
    if member == "value" and isinstance(parent.get("key"), str):
        return parent["key"]
    return outer_name if member in ("stringValue", "arrayValue", "values") else member


def _name_of_item(item: Any, outer_name: str) -> str:
    """A list's own strings have none, since they may be the lines of one private key."""
    return outer_name if isinstance(item, dict) else ""


def _strings(value: Any, found: list[str], name: str = "") -> list[str]:
    """Each string with its member's name, which is all that marks some secrets: {"password": "..."}."""
    if isinstance(value, str):
        found.append(f"{name}: {value}" if name else value)
    elif isinstance(value, dict):
        found += value
        for key, member in value.items():
            _strings(member, found, _name_of(key, value, name))
    elif isinstance(value, list):
        for item in value:
            _strings(item, found, _name_of_item(item, name))
    return found


class Masker:
    """Under one key, equal secrets get equal placeholders. Without the key, a guess cannot be checked against one."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        # The kind of each secret so far. One that stood after `PASSWORD=` may come again with nothing to mark it.
        self.kinds: dict[str, str] = {}

    def _remember(self, text: str, detected: list[Detection]) -> None:
        for kind, start, end in detected:
            secrets = [text[start:end]]
            if kind == "private-key":
                secrets = [line.decode() for line in KEY_LINES.findall(scannable(secrets[0]))]
            for secret in filter(DISTINCTIVE.fullmatch, secrets):
                if len(self.kinds) < MOST_REMEMBERED and not PLACEHOLDER.fullmatch(secret):
                    self.kinds.setdefault(secret, kind)

    def _repeats(self, text: str) -> list[Detection]:
        found = []
        for secret, kind in self.kinds.items():
            if secret in text:
                found += [Detection(kind, *match.span()) for match in re.finditer(re.escape(secret), text)]
        return found

    def text(self, text: str, name: str = "") -> str:
        label = f"{name}: " if name else ""
        detected = [
            Detection(kind, max(start - len(label), 0), end - len(label))
            for kind, start, end in detect_secrets(label + text)
            if end > len(label)
        ]
        self._remember(text, detected)
        repeats = [] if STRUCTURE.fullmatch(name) else self._repeats(text)
        pieces = []
        shown = 0
        for kind, start, end in without_overlaps([*detected, *repeats]):
            secret = text[start:end]
            if not PLACEHOLDER.fullmatch(secret):
                mark = hmac.digest(self.key, secret.encode(errors="backslashreplace"), "sha256")
                pieces += [text[shown:start], placeholder(self.kinds.get(secret, kind), mark)]
                shown = end
        return "".join([*pieces, text[shown:]])

    def value(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {self.text(key): self.value(member, _name_of(key, value, name)) for key, member in value.items()}
        if isinstance(value, list):
            return [self.value(item, _name_of_item(item, name)) for item in value]
        return self.text(value, name) if isinstance(value, str) else value

    def plain(self, data: bytes) -> bytes:
        return (
            self.text(data.decode(errors="surrogateescape")).encode(errors="surrogateescape") if data.strip() else data
        )

    def record(self, record: Record) -> bytes:
        with contextlib.suppress(RecursionError):
            everything = "\n".join(_strings(record.value, []))  # one search clears most records
            detected = detect_secrets(everything)
            if not detected and not self._repeats(everything):
                return record.raw
            self._remember(everything, detected)  # a bare value may come before the member that marks it
            masked = self.value(record.value)
            if masked == record.value:
                return record.raw
            # A file of one record has what stands around it in that record.
            lead = record.raw.removesuffix(record.raw.lstrip(LEADING_BYTES))
            line_end = record.raw[len(record.raw.rstrip()) :]
            return lead + json.dumps(masked, separators=(",", ":")).encode() + line_end
        return self.plain(record.raw)

    def log(self, data: bytes) -> bytes:
        pieces = []
        done = 0
        for record in read_records(data):
            if record.value is not None and (start := data.find(record.raw, done)) >= 0:
                pieces += [self.plain(data[done:start]), self.record(record)]
                done = start + len(record.raw)
        return b"".join([*pieces, self.plain(data[done:])])


def mask_log(received: bytes, masker: Masker) -> bytes:
    """A compressed log stays so only if it has no secret."""
    data = unpacked(received)
    masked = masker.log(data)
    return received if masked == data else masked


class Progress(msgspec.Struct):
    """How far a log has been masked."""

    size: int = 0
    digest: str = ""
    masked: bytes = b""
    kinds: dict[str, str] = {}


def mask_growing_log(data: bytes, masker: Masker, path: Path) -> bytes:
    """As `mask_log`, but it keeps its progress in a file.

    So a commit does not wait for a long session's every row, and a row stays as it was sent, whatever is learnt later.
    """
    before = msgspec.msgpack.decode(path.read_bytes(), type=Progress) if path.exists() else Progress()
    is_continued = len(data) == before.size or before.masked.endswith(b"\n")
    hashed = hashlib.sha256(memoryview(data)[: before.size])
    if not is_continued or hashed.hexdigest() != before.digest:
        before = Progress()
        hashed = hashlib.sha256()
    masker.kinds |= before.kinds
    rest = data[before.size :]
    masked = before.masked + masker.log(rest)
    if rest:
        hashed.update(rest)
        replace_file(path, msgspec.msgpack.encode(Progress(len(data), hashed.hexdigest(), masked, masker.kinds)))
    return masked
