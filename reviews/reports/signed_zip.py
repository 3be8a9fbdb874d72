"""Writing a zip of any size under a signed manifest, for a report or a release."""

import contextlib
import hashlib
import struct
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator

import msgspec

from apeportal.errors import Unavailable
from apeportal.workspaces.models import Workspace
from evidence.formats.statements import Resource, statement
from evidence.formats.values import Json, sha256
from evidence.offline.bundles import BUNDLE, EVIDENCE, IDENTITIES, MANIFEST, ROOTS, SUMS
from evidence.records.keys import sign_statement
from evidence.records.models import Envelope, TrustedKey, TrustedRoot
from reviews.reports.spools import Spool

# A manifest is signed whole, in memory. Past this many envelopes and logs, it names a file that lists them.
MOST_IN_MANIFEST = 5000
RECORDS_AT_ONCE = 500
HOW_TO_VERIFY = """\
Get the portal's public key from its operator, not from this zip. Then, with no database or network:

    apeportal verify THIS.zip --key KEY.pub
"""

# The records that end a zip: sections 4.3.14 to 4.3.16 of its specification, APPNOTE.TXT.
ZIP64_END = struct.Struct("<4sQHHIIQQQQ")
ZIP64_LOCATOR = struct.Struct("<4sIQI")
END = struct.Struct("<4sHHHHIIH")
ZIP64_VERSION = 45
MOST_MEMBERS_WITHOUT_ZIP64 = 0xFFFF
MOST_BYTES_WITHOUT_ZIP64 = 0xFFFFFFFF


class StreamedZip:
    """Writes a zip of any number of members in flat memory.

    A `ZipFile` keeps an entry in memory for each member, until it writes the directory at the end. So each group of
    members gets a `ZipFile` of its own. Their directories wait on disk, and `close` joins them into one.
    """

    def __init__(self, output: Callable[[bytes], object]) -> None:
        self._output = output
        self._position = 0
        self._members = 0
        self._directories = Spool[bytes]()
        # While a group's ZipFile closes: what it writes.
        self._ending: bytearray | None = None

    def write(self, data: bytes) -> int:
        if self._ending is None:
            self._position += len(data)
            self._output(data)
        else:
            self._ending += data
        return len(data)

    def tell(self) -> int:
        return self._position + len(self._ending or b"")

    def flush(self) -> None:
        """Does nothing, but zipfile calls it."""

    @contextlib.contextmanager
    def group(self) -> Iterator[zipfile.ZipFile]:
        """A `ZipFile` to which to add the next members."""
        with zipfile.ZipFile(self, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            try:
                yield archive
            finally:
                self._ending = bytearray()
        *_, directory_size, _, _ = END.unpack(self._ending[-END.size :])
        self._directories.append(bytes(self._ending[:directory_size]))
        self._members += len(archive.infolist())
        self._ending = None

    def close(self) -> None:
        start = self._position
        for directory in self._directories:
            self.write(directory)
        end = self._position
        size = end - start
        members = self._members
        if members >= MOST_MEMBERS_WITHOUT_ZIP64 or end >= MOST_BYTES_WITHOUT_ZIP64:
            rest = ZIP64_END.size - 12  # the record's length after this field
            self.write(
                ZIP64_END.pack(b"PK\6\6", rest, ZIP64_VERSION, ZIP64_VERSION, 0, 0, members, members, size, start)
            )
            self.write(ZIP64_LOCATOR.pack(b"PK\6\7", 0, end, 1))
            members = min(members, MOST_MEMBERS_WITHOUT_ZIP64)
            size = min(size, MOST_BYTES_WITHOUT_ZIP64)
            start = min(start, MOST_BYTES_WITHOUT_ZIP64)
        self.write(END.pack(b"PK\5\6", 0, 0, members, members, size, start, 0))


class SignedZip:
    """A zip that `apeportal verify` checks, while it is written."""

    def __init__(self, workspace: Workspace, output: Callable[[bytes], object]) -> None:
        self.workspace = workspace
        self.zip = StreamedZip(output)
        # Names and digests: of its own files, and of the envelopes and logs.
        self.files: list[tuple[str, str]] = []
        self.records = Spool[tuple[str, str]]()

    def add_file(self, name: str, parts: Iterable[bytes], *, is_huge: bool = False) -> None:
        digest = hashlib.sha256()
        member = zipfile.ZipInfo(name, time.gmtime()[:6])
        member.compress_type = zipfile.ZIP_DEFLATED
        with self.zip.group() as archive, archive.open(member, "w", force_zip64=is_huge) as file:
            for part in parts:
                digest.update(part)
                file.write(part)
        self.files.append((name, digest.hexdigest()))

    def _add_record(self, archive: zipfile.ZipFile, name: str, digest: str, data: bytes) -> None:
        if sha256(data) != digest:
            raise Unavailable(f"The stored copy of {name} was changed. Run `apeportal audit`.")
        archive.writestr(name, data)
        self.records.append((name, digest))

    def add_envelopes(self, ids: list[int]) -> None:
        with self.zip.group() as archive:
            for digest, data in Envelope.objects.filter(pk__in=ids).order_by("pk").values_list("digest", "body"):
                self._add_record(archive, f"{EVIDENCE}{digest}.json", digest, bytes(data))

    def add_identities(self) -> None:
        """What it takes to tell which CI job an envelope is from, with no portal."""
        keys = TrustedKey.objects.of(self.workspace).exclude(identity=None).order_by("pk")
        roots = TrustedRoot.objects.of(self.workspace).filter(pk__in=keys.values("root")).in_bulk()
        listed = [
            {
                "name": key.name,
                "sha256": key.fingerprint,
                "state": key.state,
                "purposes": key.purposes,
                "identity": key.identity,
                "root": roots[key.root_id].digest if key.root_id in roots else None,
            }
            for key in keys
        ]
        if listed:
            self.add_file(IDENTITIES, [msgspec.json.format(msgspec.json.encode(listed))])
        for root in roots.values():
            self.add_file(ROOTS + root.digest, [bytes(root.body)])

    def add_manifest(self, about: Json) -> None:
        self.add_identities()
        if len(self.records) > MOST_IN_MANIFEST:
            self.add_file(SUMS, (f"{digest}  {name}\n".encode() for name, digest in self.records))
        else:
            self.files += self.records
        subjects = [Resource(name, {"sha256": digest}) for name, digest in self.files]
        manifest = statement(BUNDLE, subjects, about)
        with self.zip.group() as archive:
            archive.writestr(MANIFEST, sign_statement(self.workspace, manifest))
