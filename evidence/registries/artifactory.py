"""A repository in JFrog Artifactory: its plain files, and optionally the Evidence service."""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import quote

from apeportal.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from evidence.formats.dsse import parse_envelope
from evidence.formats.statements import read_claims
from evidence.formats.values import Json, count, mapping, mappings, sha256, text
from evidence.registries.http import Http, basic_authorization
from evidence.registries.protocol import EVIDENCE, OTHER_BYTES, REVOKED, Ability, Credentials, Deletion, Entry, Outcome

FILES_PER_PAGE = 5000
EVIDENCE_PER_PAGE = 100
# Begins the path of a file that the Evidence service holds. The rest is its download path, repository first.
SERVICE = "evidence:"
COMMITS = {"entityType": "gitCommit"}
FIRST_WITH_COMMITS = (7, 1269, 0)
UNKNOWN_REVOCATION = re.compile('"(?:includeRevoked|revoked)"')
NEEDS_NEWER = "Evidence on commits needs version 7.1269.0 of the Evidence service."
AWAITS_COLLECTION = (
    "Artifactory keeps its bytes until the trash can is emptied and garbage is collected, "
    "and for as long as another path holds the same file."
)


class Artifactory:
    kind = "Artifactory"
    abilities = frozenset(Ability)

    def __init__(self, transport: str, host: str, path: str, credentials: Credentials, *, evidence: bool) -> None:
        path = path.removeprefix("artifactory/")  # as it is in an address copied from the browser
        self.repository, _, self.folder = path.partition("/")
        if not self.repository or "*" in path or "?" in path:
            raise Invalid("Name one repository, with no wildcard: artifactory://HOST/REPOSITORY/FOLDER.")
        if evidence and credentials.user:
            raise Invalid("The Evidence service takes an access token only. Leave the user name out.")
        self.root = path
        self.uses_evidence = evidence
        self.knows_revocation = True
        scheme = "artifactory+http" if transport == "http" else "artifactory"
        self.url = f"{scheme}://{host}/{quote(path)}"
        if evidence:
            self.url += "?evidence=on"
        authorization = basic_authorization(credentials) if credentials.user else f"Bearer {credentials.secret}"
        self.http = Http(f"{transport}://{host}/", authorization if credentials.secret else "")

    def _location(self, path: str) -> str:
        location = path.removeprefix(SERVICE) if self._is_service(path) else f"{self.root}/{path}"
        if {"", ".", ".."} & set(location.split("/")):
            raise Invalid("It leads out of the repository, so it is not followed.")
        return quote(location)

    def _is_service(self, path: str) -> bool:
        return self.uses_evidence and path.startswith(SERVICE)

    def check(self) -> str:
        self._require_repository()
        if not self.uses_evidence:
            return ""
        next(self._search({"repositoryKey": self.repository}), None)
        if not self._knows_commits:
            return f"{NEEDS_NEWER} On this older one it is kept as plain files."
        try:
            next(self._search(COMMITS), None)
        except Invalid as refusal:
            raise Invalid(f"{refusal} {NEEDS_NEWER} Without ?evidence=on, it is kept as plain files.") from None
        return ""

    @cached_property
    def _knows_commits(self) -> bool:
        """Like JFrog's own client, this takes a service that names no release for a new one."""
        said = self.http.send("GET", "evidence/api/v1/system/version").body.strip()
        release = re.fullmatch(rb"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", said)
        return not release or tuple(map(int, release.groups())) >= FIRST_WITH_COMMITS

    def _require_repository(self) -> None:
        """AQL answers with an empty list for a repository that is misspelled or may not be read."""
        self.http.ask("GET", f"artifactory/api/storage/{quote(self.repository)}")

    def address(self, path: str) -> str:
        return f"{self.http.base}artifactory/{self._location(path)}"

    def _files(self) -> Iterator[Entry]:
        wanted: Json = {"repo": self.repository, "type": "file"}
        if self.folder:
            wanted["$or"] = [{"path": self.folder}, {"path": {"$match": f"{self.folder}/*"}}]
        query = (
            f'items.find({json.dumps(wanted)}).include("repo","path","name","sha256","size","modified")'
            '.sort({"$asc":["path","name"]})'
        )
        offset = 0
        while True:  # to an empty page, since a server may cut a page short
            page = f"{query}.offset({offset}).limit({FILES_PER_PAGE})"
            answer = self.http.ask("POST", "artifactory/api/search/aql", {"Content-Type": "text/plain"}, content=page)
            results = mappings(answer.json.get("results"))
            if not results:
                return
            offset += len(results)
            for item in results:
                path = f"{text(item.get('path'))}/{text(item.get('name'))}".removeprefix("./")
                if not (self.uses_evidence and path.startswith(".evidence/")):
                    stamp = text(item.get("sha256")) + text(item.get("modified"))
                    yield Entry(path.removeprefix(f"{self.folder}/"), stamp, count(item.get("size")))

    def _search_page(self, where: str, after: str) -> Json:
        """Revoked evidence is left out unless it is asked for, which a service that cannot revoke refuses."""
        argument, field = (", includeRevoked: true", "revoked ") if self.knows_revocation else ("", "")
        query = (
            f"{{ evidence {{ searchEvidence(first: {EVIDENCE_PER_PAGE}{after}, "
            f"where: {{ hasSubjectWith: {{ {where} }}{argument} }}) "
            f"{{ edges {{ node {{ downloadPath {field}subject {{ path }} }} }} "
            "pageInfo { hasNextPage endCursor } } } }"
        )
        reply = self.http.send("POST", "onemodel/api/v1/graphql", json={"query": query})
        # Errors come with status 200, or with 400 for a query that does not fit the schema.
        answer = (reply if reply.status == 400 else reply.checked()).json
        errors = [text(error.get("message")) for error in mappings(answer.get("errors"))]
        if self.knows_revocation and any(UNKNOWN_REVOCATION.search(error) for error in errors):
            self.knows_revocation = False
            return self._search_page(where, after)
        if errors:
            raise Invalid(f"The Evidence service refused the search: {errors[0][:300]}")
        return mapping(mapping(mapping(reply.checked().json.get("data")).get("evidence")).get("searchEvidence"))

    def _search(self, subject: dict[str, str]) -> Iterator[Json]:
        """What the Evidence service has about such subjects."""
        where = ", ".join(f"{name}: {json.dumps(value)}" for name, value in subject.items())
        after = ""
        while True:
            found = self._search_page(where, after)
            yield from (mapping(edge.get("node")) for edge in mappings(found.get("edges")))
            page = mapping(found.get("pageInfo"))
            if not page.get("hasNextPage"):
                return
            following = f", after: {json.dumps(page.get('endCursor'))}"
            if following == after:
                raise Unavailable("The Evidence service's pages lead round in a circle.")
            after = following

    def _evidence(self) -> Iterator[Json]:
        for node in self._search({"repositoryKey": self.repository}):
            if not self.folder or f"{mapping(node.get('subject')).get('path')}/".startswith(f"{self.folder}/"):
                yield node
        if self._knows_commits:
            yield from self._search(COMMITS)

    def list(self) -> Iterator[Entry]:
        self._require_repository()
        yield from self._files()
        for node in self._evidence() if self.uses_evidence else ():  # its files are never rewritten
            yield Entry(SERVICE + text(node.get("downloadPath")), REVOKED if node.get("revoked") else "once", 0)

    def fetch(self, path: str) -> bytes:
        return self.http.ask("GET", f"artifactory/{self._location(path)}").body

    def _publish_on_commit(self, commit: str, data: bytes) -> str:
        """The service stores a repeated upload twice. So this searches first, and never repeats an upload blindly."""
        statement = parse_envelope(data).statement_digest
        for node in self._search(COMMITS | {"entityId": commit}):
            path = SERVICE + text(node.get("downloadPath"))
            with contextlib.suppress(Invalid, NotFound):
                if parse_envelope(self.fetch(path)).statement_digest == statement:
                    return path
        address = f"evidence/api/v1/entity/gitCommit/{commit}"
        stored = self.http.ask("POST", address, {"Content-Type": "application/json"}, content=data, attempts=1).json
        return SERVICE + "/".join(text(stored.get(part)) for part in ("repository", "path", "name"))

    def _stored_digest(self, path: str) -> str | None:
        """The sha256 of a file. None if nothing is there, and empty for a folder, which a DELETE would remove whole."""
        try:
            details = self.http.ask("GET", f"artifactory/api/storage/{self._location(path)}").json
        except NotFound:
            return None
        if "children" in details:
            return ""
        return text(mapping(details.get("checksums")).get("sha256")) or sha256(self.fetch(path))

    def publish(self, path: str, data: bytes) -> str:
        if self.uses_evidence and path.startswith(f"{EVIDENCE}/") and self._knows_commits:
            envelope = parse_envelope(data)
            subjects = read_claims(envelope.payload_type, envelope.payload).subjects
            if len(subjects) == 1 and (commit := subjects[0].digests.get("gitCommit")):
                return self._publish_on_commit(commit, data)
        stored = self._stored_digest(path)
        if stored is None:
            self.http.ask(
                "PUT", f"artifactory/{self._location(path)}", {"X-Checksum-Sha256": sha256(data)}, content=data
            )
        elif stored != sha256(data):
            raise Conflict(f"{path} already holds other bytes.")
        return path

    def delete(self, path: str, digest: str) -> Deletion:
        self._require_repository()
        stored = self._stored_digest(path)
        if stored == digest:
            try:
                self.http.ask("DELETE", f"artifactory/{self._location(path)}")
            except (Forbidden, Invalid, Conflict) as refusal:
                return Deletion(Outcome.REFUSED, str(refusal))
            if self._stored_digest(path) == digest:
                return Deletion(Outcome.REFUSED, "Artifactory took the deletion, but still serves the file.")
        elif stored is not None:
            return Deletion(Outcome.PENDING, f"{OTHER_BYTES} {AWAITS_COLLECTION}")
        return Deletion(Outcome.PENDING, AWAITS_COLLECTION)
