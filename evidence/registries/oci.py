"""One repository of an OCI registry.

A file's path is `TAG/NAME`, or `sha256:MANIFEST/NAME` under a manifest with no tag, where NAME is the layer's title
or digest. What this project publishes has a tag to itself, `logs-SHA256` or `evidence-SHA256`, which is its path.
"""

import builtins
import contextlib
import itertools
import random
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import Any

import httpx

from apeportal.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from evidence.formats.values import Json, canonical, count, items, mapping, mappings, sha256, text
from evidence.registries.http import Http, Reply, basic_authorization
from evidence.registries.protocol import EVIDENCE, LOGS, Ability, Credentials, Deletion, Entry, Outcome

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
OWN_TAG = re.compile(f"(?:{LOGS}|{EVIDENCE})-([0-9a-f]{{64}})")
# An own tag states its digest, so listing opens only this many of them, drawn anew each time, to notice tampering.
OWN_TAGS_OPENED = 200
# The size of a file whose manifest was not opened, by which fetches are batched.
PRESUMED_SIZE = 2**20
PAGE_SIZE = 1000
THREADS = 8
AWAITS_COLLECTION = "Its bytes stay on the registry's disk until its operator collects garbage."
CHALLENGE_PARAMETER = re.compile(r'\b(\w+)="([^"]*)"')


class OciHttp(Http):
    """Answers a 401 as OCI registries expect: with a token from the service that it names, or with the password."""

    def __init__(self, base: str, credentials: Credentials) -> None:
        super().__init__(base)
        self.credentials = credentials
        # Every scope asked for so far, so that one token serves reading and writing by turns.
        self.scopes: frozenset[str] = frozenset()

    def _token(self, challenge: dict[str, str]) -> str:
        realm = challenge.get("realm", "")
        if not realm.startswith(("https://", f"{self.base.scheme}://")):
            raise Forbidden("The registry names a token service that is not on HTTPS, so no credentials were sent.")
        self.scopes |= set(challenge.get("scope", "").split())
        service = Http(realm, basic_authorization(self.credentials) if self.credentials.secret else "")
        query = httpx.QueryParams({"service": challenge.get("service", ""), "scope": sorted(self.scopes)})
        answer = service.ask("GET", str(service.base.copy_merge_params(query))).json
        return text(answer.get("token") or answer.get("access_token"))

    def send(self, *arguments: Any, **options: Any) -> Reply:
        reply = super().send(*arguments, **options)
        # A host that a redirect led to has no say in where the credentials go.
        if reply.status != 401 or not self.is_same_origin(reply.url):
            return reply
        scheme, _, parameters = reply.headers.get("WWW-Authenticate", "").partition(" ")
        if scheme.lower() == "bearer":
            self.authorization = f"Bearer {self._token(dict(CHALLENGE_PARAMETER.findall(parameters)))}"
        elif self.credentials.secret:
            self.authorization = basic_authorization(self.credentials)
        return super().send(*arguments, **options)


def _files(manifest: Json) -> dict[str, Json]:
    """The layers that may be evidence or logs, by name. An image's own layers have no title."""
    files = {}
    for layer in mappings(manifest.get("layers")):
        title = text(mapping(layer.get("annotations")).get(TITLE))
        digest = text(layer.get("digest"))
        if DIGEST.fullmatch(digest) and (title or ENVELOPE_TYPES.search(text(layer.get("mediaType")))):
            files[title if title and title not in files else digest] = layer
    return files


def _descriptor(media_type: str, data: bytes) -> Json:
    return {"mediaType": media_type, "digest": f"sha256:{sha256(data)}", "size": len(data)}


class Oci:
    kind = "OCI"
    abilities = frozenset(Ability)

    def __init__(self, transport: str, host: str, name: str, credentials: Credentials) -> None:
        if not NAME.fullmatch(name):
            raise Invalid("Name one repository in lower case, with no tag: oci://HOST/TEAM/EVIDENCE.")
        scheme = "oci+http" if transport == "http" else "oci"
        self.url = f"{scheme}://{host}/{name}"
        self.http = OciHttp(f"{transport}://{host}/v2/{name}/", credentials)
        self.has_referrers_api = True

    def check(self) -> str:
        self.http.ask("GET", "/v2/")
        if self.http.send("GET", "tags/list?n=1").status == 404:
            return "The repository does not exist yet. The first upload makes it."
        self.http.ask("GET", "tags/list?n=1")
        return ""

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
        tags: builtins.list[str] = []
        try:
            for page in self._pages(f"tags/list?n={PAGE_SIZE}"):
                tags += map(text, items(page.get("tags")))
        except NotFound:
            if tags:
                raise
            self.http.ask("GET", "/v2/")  # it is a registry, and has had no upload under this name
        return tags

    def _manifest(self, reference: str) -> tuple[str, Json]:
        """A manifest's digest and content."""
        if not REFERENCE.fullmatch(reference):
            raise NotFound("It is neither a tag nor a manifest's digest.")
        reply = self.http.ask("GET", f"manifests/{reference}", ACCEPT)
        return f"sha256:{sha256(reply.body)}", reply.json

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
            digest, manifest = self._manifest(reference)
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
        layer = _descriptor(MEDIA_TYPES[group], data)
        with contextlib.suppress(NotFound):
            if [file["digest"] for file in _files(self._manifest(tag)[1]).values()] != [layer["digest"]]:
                raise Conflict(f"The tag {tag} already holds other bytes.")
            if self._has_blob(layer["digest"]):
                return tag
        self._upload(b"{}")
        self._upload(data)
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "artifactType": MEDIA_TYPES[group],
            "config": _descriptor(EMPTY, b"{}"),
            "layers": [layer | {"annotations": {TITLE: PurePosixPath(path).name}}],
        }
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
