"""One repository of an OCI registry.

A file's path is `TAG/NAME`, or `sha256:MANIFEST/NAME` under a manifest with no tag, where NAME is the layer's title
or digest. What this project publishes has a tag to itself, `logs-SHA256` or `evidence-SHA256`, which is its path.
"""

import builtins
import contextlib
import itertools
import json
import random
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from urllib.parse import quote

from apeportal.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from evidence.formats.values import Json, canonical, count, items, mapping, mappings, sha256, text
from evidence.registries.oci_auth import ECR_ADVICE, OciHttp
from evidence.registries.protocol import (
    EVIDENCE,
    LOGS,
    Ability,
    Credentials,
    Deletion,
    Entry,
    Outcome,
    evidence_path,
    log_path,
)

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
DOCKER = "application/vnd.docker.distribution.manifest"
ACCEPT = {"Accept": f"{MANIFEST}, {INDEX}, {DOCKER}.v2+json, {DOCKER}.list.v2+json"}
EMPTY = "application/vnd.oci.empty.v1+json"
MEDIA_TYPES = {LOGS: "application/vnd.apeportal.session-log", EVIDENCE: "application/vnd.dsse.envelope.v1+json"}
TITLE = "org.opencontainers.image.title"
ENVELOPE_TYPES = re.compile("dsse|in-toto|sigstore.bundle")
NAME = re.compile(r"[a-z0-9]+(?:(?:[._/]|__|-+)[a-z0-9]+)*")
REFERENCE = re.compile(r"\w[\w.-]{0,127}|sha256:[0-9a-f]{64}", re.ASCII)
DIGEST = re.compile("sha256:[0-9a-f]{64}")
OWN_TAG = re.compile(f"({LOGS}|{EVIDENCE})-([0-9a-f]{{64}})")
# An own tag states its digest, so listing opens only this many of them, drawn anew each time, to notice tampering.
OWN_TAGS_OPENED = 200
# The size of a file whose manifest was not opened, by which fetches are batched.
PRESUMED_SIZE = 2**20
PAGE_SIZE = 1000
THREADS = 8
AWAITS_COLLECTION = "Its bytes stay on the registry's disk until its operator collects garbage."
MANIFESTS_KEPT = 20_000
LARGEST_KEPT = 4096

# By repository and digest, the manifests that this process has read. Docker Hub counts each GET as a pull, but no HEAD.
_known_manifests: dict[tuple[str, str], bytes] = {}


def _files(manifest: Json) -> dict[str, Json]:
    """The layers that may be evidence or logs, by name. An image's own layers have no title."""
    files = {}
    for layer in mappings(manifest.get("layers")):
        title = text(mapping(layer.get("annotations")).get(TITLE))
        digest = text(layer.get("digest"))
        if DIGEST.fullmatch(digest) and (title or ENVELOPE_TYPES.search(text(layer.get("mediaType")))):
            files[title if title and title not in files else digest] = layer
    return files


def _own_manifest(group: str, digest: str, size: int) -> Json:
    """The manifest under which this project publishes a file."""
    title = PurePosixPath(log_path(digest) if group == LOGS else evidence_path(digest)).name
    layer = {"mediaType": MEDIA_TYPES[group], "digest": f"sha256:{digest}", "size": size}
    return {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "artifactType": MEDIA_TYPES[group],
        "config": {"mediaType": EMPTY, "digest": f"sha256:{sha256(b'{}')}", "size": 2},
        "layers": [layer | {"annotations": {TITLE: title}}],
    }


class Oci:
    kind = "OCI"
    abilities = frozenset(Ability)

    def __init__(self, transport: str, host: str, name: str, credentials: Credentials) -> None:
        if not NAME.fullmatch(name):
            raise Invalid("Name one repository in lower case, with no tag: oci://HOST/TEAM/EVIDENCE.")
        scheme = "oci+http" if transport == "http" else "oci"
        self.url = f"{scheme}://{host}/{name}"
        self.http = OciHttp(f"{transport}://{host}", name, credentials)
        self.has_referrers_api = True

    def check(self) -> str:
        self.http.ask("GET", "/v2/")
        if self.http.send("GET", "tags/list?n=1").status == 404:
            return "The repository does not exist yet. The first upload makes it."
        self.http.ask("GET", "tags/list?n=1")
        return ECR_ADVICE if self.http.has_lapsing_password else ""

    def address(self, path: str) -> str:
        return f"{self.url}@sha256:{PurePosixPath(path).stem}"

    def _pages(self, address: str) -> Iterator[Json]:
        seen = set()
        while address:
            if address in seen:
                raise Unavailable("The registry's pages lead round in a circle.")
            seen.add(address)
            reply = self.http.ask("GET", address, ACCEPT)
            yield reply.json
            address = reply.next_page and str(reply.url.join(reply.next_page))

    def _tags(self) -> builtins.list[str]:
        tags: dict[str, None] = {}
        address = f"tags/list?n={PAGE_SIZE}"
        try:
            while address:
                known = len(tags)
                pages = [[text(tag) for tag in items(page.get("tags"))] for page in self._pages(address)]
                tags |= dict.fromkeys(itertools.chain(*pages))
                # A registry need not link to its next page. Some ignore `last`, and so give nothing new.
                may_have_more = len(pages) == 1 and len(pages[0]) == PAGE_SIZE and len(tags) > known
                address = f"tags/list?n={PAGE_SIZE}&last={quote(pages[0][-1])}" if may_have_more else ""
        except NotFound:
            if tags:
                raise
            self.http.ask("GET", "/v2/")  # it is a registry, and has had no upload under this name
        return [*tags]

    def _manifest(self, reference: str) -> tuple[str, Json]:
        """A manifest's digest and content."""
        if not REFERENCE.fullmatch(reference):
            raise NotFound("It is neither a tag nor a manifest's digest.")
        reply = self.http.ask("GET", f"manifests/{reference}", ACCEPT)
        return f"sha256:{sha256(reply.body)}", reply.json

    def _rebuilt(self, tag: str) -> bytes:
        """The manifest that one of this project's own tags should have, which a file's digest and size determine."""
        if not (own := OWN_TAG.fullmatch(tag)):
            return b""
        size = self.http.send("HEAD", f"blobs/sha256:{own[2]}").headers.get("Content-Length", "")
        return canonical(_own_manifest(own[1], own[2], int(size))) if size.isdecimal() else b""

    def _listed_manifest(self, reference: str) -> tuple[str, Json]:
        """Like `_manifest`, but it is fetched only if its digest is not that of a known one."""
        digest = reference
        if REFERENCE.fullmatch(reference) and not DIGEST.fullmatch(reference):
            digest = self.http.send("HEAD", f"manifests/{reference}", ACCEPT).headers.get("Docker-Content-Digest", "")
        if known := _known_manifests.get((self.url, digest)):
            return digest, json.loads(known)
        rebuilt = self._rebuilt(reference)
        if digest == f"sha256:{sha256(rebuilt)}":
            manifest = json.loads(rebuilt)
        else:
            digest, manifest = self._manifest(reference)
        if len(_known_manifests) < MANIFESTS_KEPT and len(kept := json.dumps(manifest).encode()) <= LARGEST_KEPT:
            _known_manifests[self.url, digest] = kept
        return digest, manifest

    def _referrers(self, digest: str) -> builtins.list[Json]:
        """The manifests that refer to this one. Without that API, clients keep them under a tag, which is listed."""
        if self.has_referrers_api:
            try:
                referrers: builtins.list[Json] = []
                for page in self._pages(f"referrers/{digest}"):
                    referrers += mappings(page.get("manifests"))
                return referrers
            except (NotFound, Invalid):
                self.has_referrers_api = False
        return []

    def _open(self, reference: str) -> tuple[builtins.list[Entry], builtins.list[str]]:
        """A manifest's files, and the manifests that it lists or that refer to it."""
        try:
            digest, manifest = self._listed_manifest(reference)
        except NotFound:  # deleted since it was listed
            return [], []
        files = {f"{reference}/{name}": layer for name, layer in _files(manifest).items()}
        if OWN_TAG.fullmatch(reference) and len(files) == 1:
            files = dict.fromkeys([reference], *files.values())
        entries = [Entry(path, layer["digest"], count(layer.get("size"))) for path, layer in files.items()]
        others = [*mappings(manifest.get("manifests")), *self._referrers(digest)]
        return entries, [text(other.get("digest")) for other in others]

    def list(self) -> Iterator[Entry]:
        tags = dict.fromkeys(self._tags())
        own = [tag for tag in tags if OWN_TAG.fullmatch(tag)]
        for tag in random.sample(own, max(len(own) - OWN_TAGS_OPENED, 0)):
            del tags[tag]
            yield Entry(tag, f"sha256:{tag[-64:]}", PRESUMED_SIZE)
        waiting = iter(tags)
        seen = set(tags)
        with ThreadPoolExecutor(THREADS) as pool:
            found: builtins.list[str] = []
            while group := [*itertools.islice(waiting, 10 * THREADS), *found]:
                found = []
                for entries, others in pool.map(self._open, group):
                    yield from entries
                    found += set(others) - seen
                    seen.update(others)

    def fetch(self, path: str) -> bytes:
        reference, _, name = path.partition("/")
        files = _files(self._manifest(reference)[1])
        layer = files.get(name or next(iter(files), ""))
        if not layer:
            raise NotFound("Its manifest no longer lists it.")
        data = self.http.ask("GET", f"blobs/{layer['digest']}").body
        if layer["digest"] != f"sha256:{sha256(data)}":
            raise Unavailable("The registry sent other bytes than the digest names.")
        return data

    def _has_blob(self, digest: str) -> bool:
        try:
            self.http.ask("HEAD", f"blobs/{digest}")
        except NotFound:
            return False
        return True

    def _upload(self, data: bytes) -> None:
        digest = f"sha256:{sha256(data)}"
        if not self._has_blob(digest):
            opened = self.http.ask("POST", "blobs/uploads/")
            location = str(opened.url.join(opened.headers.get("Location", "")))
            address = f"{location}{'&' if '?' in location else '?'}digest={digest}"
            self.http.ask("PUT", address, {"Content-Type": "application/octet-stream"}, content=data)

    def publish(self, path: str, data: bytes) -> str:
        group = LOGS if path.startswith(f"{LOGS}/") else EVIDENCE
        tag = f"{group}-{sha256(data)}"
        manifest = _own_manifest(group, sha256(data), len(data))
        [layer] = manifest["layers"]
        with contextlib.suppress(NotFound):
            if [file["digest"] for file in _files(self._manifest(tag)[1]).values()] != [layer["digest"]]:
                raise Conflict(f"The tag {tag} already holds other bytes.")
            if self._has_blob(layer["digest"]):
                return tag
        self._upload(b"{}")
        self._upload(data)
        self.http.ask("PUT", f"manifests/{tag}", {"Content-Type": MANIFEST}, content=canonical(manifest))
        return tag

    def _is_referred_to(self, digest: str) -> bool:
        for tag in (digest.replace(":", "-"), digest.replace(":", "-") + ".att"):
            with contextlib.suppress(NotFound):
                return bool(self._manifest(tag))
        return bool(self._referrers(digest))

    def _remove(self, address: str) -> str:
        """Deletes a manifest or a blob. Returns the registry's refusal, or an empty string."""
        try:
            self.http.ask("DELETE", address)
        except NotFound:
            pass
        except (Forbidden, Invalid, Conflict) as refusal:
            return str(refusal)
        return ""

    def delete(self, path: str, digest: str) -> Deletion:
        """Deletes the blob. Its manifest stays if it has other files or attached evidence, which could go too."""
        blob = f"sha256:{digest}"
        unlisted = False
        try:
            address, manifest = self._manifest(path.partition("/")[0])
        except NotFound:
            unlisted = True
        else:
            layers = [layer.get("digest") for layer in mappings(manifest.get("layers"))]
            if layers == [blob] and not self._is_referred_to(address):
                unlisted = not self._remove(f"manifests/{address}")
        refusal = self._remove(f"blobs/{blob}")
        if not self._has_blob(blob):
            return Deletion(Outcome.PENDING, f"The registry no longer serves it. {AWAITS_COLLECTION}")
        if unlisted:
            return Deletion(
                Outcome.PENDING, f"Its manifest is gone, but its digest still fetches it. {AWAITS_COLLECTION}"
            )
        return Deletion(Outcome.REFUSED, refusal or "The registry took the deletion, but still serves the file.")
