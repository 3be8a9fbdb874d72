"""Stand-ins, on loopback, for services that cannot be run here."""

import base64
import contextlib
import fnmatch
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import httpx

from evidence.formats.values import sha256


@contextlib.contextmanager
def serving(answer):
    """Yields `host:port`. `answer(request)` gives a status, a body (bytes or JSON) and optionally headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            parts, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            asked = {"method": self.command, "target": self.path, "headers": self.headers, "body": body}
            status, body, *headers = answer(
                SimpleNamespace(path=unquote(parts.path), query=parse_qs(parts.query), **asked)
            )
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"content-length": len(body)} | dict(*headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def handle(self):
            with contextlib.suppress(ConnectionError):  # the client has hung up
                super().handle()

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class FakeArtifactory:
    """Written from JFrog's client source and documentation. Its pages hold `page` items, whatever is asked for."""

    TOKEN = "dummy"

    def __init__(self, page=2):
        self.page = page
        self.repositories, self.files, self.evidence, self.deletes = {"agents", "gitCommit-entity"}, {}, [], True
        self.version, self.has_entities, self.has_revocation = b"7.1269.0", True, True

    def __call__(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.TOKEN}":
            return 401, {"errors": [{"status": 401, "message": "Bad credentials"}]}
        routes = {
            "/artifactory/api/system/version": lambda *_: (200, {"version": "7.130.0"}),
            "/evidence/api/v1/system/version": lambda *_: (200, self.version),
            "/artifactory/api/search/aql": self.aql,
            "/artifactory/api/storage/": self.storage,
            "/onemodel/api/v1/graphql": self.search,
            "/evidence/api/v1/": self.attach,
            "/artifactory/": self.file,
        }
        for prefix, route in routes.items():
            if request.path.startswith(prefix):
                return route(request, request.path.removeprefix(prefix).partition(";")[0])
        return 404, {}

    def file(self, request, path):
        if request.method == "PUT" and not request.headers.get("X-Checksum-Deploy"):
            self.files[path] = request.body
            return 201, self.storage(request, path)[1]
        if path not in self.files:
            return 404, {"errors": [{"status": 404, "message": "File not found."}]}
        if request.method != "DELETE":
            return 200, self.files[path]
        if not self.deletes:
            return 403, {"errors": [{"status": 403, "message": "No permission to delete."}]}
        del self.files[path]
        return 204, b""

    def storage(self, request, path):
        if path in self.files:
            return 200, {"checksums": {"sha256": sha256(self.files[path])}}
        if path in self.repositories or any(file.startswith(f"{path}/") for file in self.files):
            return 200, {"children": []}
        return 404, {}

    def aql(self, request, _):
        query = request.body.decode()
        wanted = json.JSONDecoder().raw_decode(query.removeprefix("items.find("))[0]

        def matches(item, criteria):
            return all(
                any(matches(item, choice) for choice in value)
                if name == "$or"
                else fnmatch.fnmatchcase(item[name], value["$match"] if isinstance(value, dict) else value)
                for name, value in criteria.items()
            )

        found = []
        for location, data in sorted(self.files.items()):
            repository, *folders, name = location.split("/")
            item = {"repo": repository, "path": "/".join(folders) or ".", "name": name, "type": "file"}
            if matches(item, wanted):
                found.append(item | {"sha256": sha256(data), "size": len(data)})
        offset = int(given[1]) if (given := re.search(r"\.offset\((\d+)\)", query)) else 0
        return 200, {"results": found[offset : offset + self.page]}

    def attach(self, request, target):
        kind, *steps, name = target.split("/")
        if kind == "entity":
            repository, digest, subject = "gitCommit-entity", name, {"entityType": steps[0], "entityId": name}
        else:
            repository, digest = steps[0], sha256(self.files["/".join([*steps, name])])
            subject = {"repositoryKey": repository, "path": "/".join(steps[1:]), "name": name}
        stored = {"repository": repository, "path": f".evidence/{digest}", "name": f"{len(self.evidence)}.json"}
        self.files[path := "/".join(stored.values())] = request.body
        kind = json.loads(base64.b64decode(json.loads(request.body)["payload"]))["predicateType"]
        self.evidence.append({"downloadPath": path, "predicateType": kind, "subject": subject | {"sha256": digest}})
        return 201, stored | {"verified": True}

    def search(self, request, _):
        query = json.loads(request.body)["query"]
        wanted = dict(re.findall(r'(\w+): "([^"]*)"', query))
        start = int(wanted.pop("after", 0))
        if "entityType" in wanted and not self.has_entities:
            return 400, {
                "errors": [{"message": 'Field "entityType" is not defined by type "EvidenceSubjectWhereInput".'}]
            }
        if "revoked" in query and not self.has_revocation:
            return 400, {"errors": [{"message": 'Cannot query field "revoked" on type "Evidence".'}]}
        found = [node for node in self.evidence if wanted.items() <= node["subject"].items()]
        found = [node for node in found if "includeRevoked: true" in query or not node.get("revoked")]
        end = start + self.page if "pageInfo" in query else len(found)
        page = {
            "edges": [{"node": node} for node in found[start:end]],
            "pageInfo": {"hasNextPage": end < len(found), "endCursor": str(end)},
        }
        return 200, {"data": {"evidence": {"searchEvidence": page}}}


class HostedRegistry:
    """In front of a real registry, adds what that lacks: token sign-in, pages of tags and the referrers API."""

    USER, PASSWORD = "robot", "dummy"
    # What GHCR's challenge for /v2/ names.
    PLACEHOLDER = "repository:user/image:pull"

    def __init__(self, upstream):
        self.upstream = httpx.Client(base_url=f"http://{upstream}", timeout=60)
        self.tokens, self.referrers, self.requests = {}, {}, []

    def sign_in(self, request):
        expected = base64.b64encode(f"{self.USER}:{self.PASSWORD}".encode()).decode()
        if request.headers.get("Authorization") != f"Basic {expected}":
            return 401, {"errors": [{"message": "wrong password"}]}
        if self.PLACEHOLDER in request.query.get("scope", []):
            return 403, {"errors": [{"code": "DENIED", "message": "requested access to the resource is denied"}]}
        self.tokens[token := f"token-{len(self.requests)}"] = " ".join(request.query.get("scope", []))
        return 200, {"token": token}

    def __call__(self, request):
        self.requests.append(request)
        if request.path == "/token":
            return self.sign_in(request)
        name, _, reference = re.sub(r"/(manifests|blobs|tags|referrers)/", " ", request.path[4:]).partition(" ")
        action = {"GET": "pull", "HEAD": "pull", "DELETE": "delete"}.get(request.method, "push")
        granted = self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if granted is None or (name and action not in granted):
            realm = f'realm="http://{request.headers["Host"]}/token",service="test"'
            scope = f"repository:{name}:{action}" if name else self.PLACEHOLDER
            return 401, {}, {"WWW-Authenticate": f'Bearer {realm},scope="{scope}"'}
        if "/referrers/" in request.path:
            index = {"schemaVersion": 2, "manifests": self.referrers.get(reference, [])}
            return 200, index, {"Content-Type": "application/vnd.oci.image.index.v1+json"}
        reply = self.upstream.request(
            request.method, request.target.partition("?n=")[0], headers=dict(request.headers), content=request.body
        )
        headers = dict(reply.headers)
        if "/tags/" in request.path and reply.is_success:
            tags = [tag for tag in sorted(reply.json()["tags"] or []) if tag > request.query.get("last", [""])[0]]
            link = {"Link": f'<{request.path}?n=2&last={tags[1]}>; rel="next"'} if len(tags) > 2 else {}
            return 200, {"tags": tags[:2]}, link
        if action == "push" and "/manifests/" in request.path and "subject" in (manifest := json.loads(request.body)):
            headers["OCI-Subject"] = subject = manifest["subject"]["digest"]
            descriptor = {"digest": f"sha256:{sha256(request.body)}", "size": len(request.body)}
            self.referrers.setdefault(subject, []).append(descriptor | {"mediaType": manifest["mediaType"]})
        return reply.status_code, reply.content, headers
