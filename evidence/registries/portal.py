"""A portal's upload API, to which a collector publishes. A collector's token cannot read."""

from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from urllib.parse import urlencode

from apeportal.errors import Forbidden, Invalid
from evidence.formats.prefixes import longest_prefix
from evidence.formats.values import Json, sha256, text
from evidence.registries.http import Http, Reply
from evidence.registries.protocol import LOGS, Ability, Credentials, Deletion, Entry, Outcome

PUBLISH_ONLY = "A portal only takes uploads: it cannot be listed or read as a registry."
MOST_TICKETS = 500

# By the digest of each log that was sent, oldest first: its length, and the portal's ticket for it.
Tickets = dict[str, tuple[int, str]]


class Portal:
    kind = "Portal"
    abilities = frozenset({Ability.PUBLISH})

    def __init__(self, url: str, credentials: Credentials) -> None:
        self.url = url
        # In place of the credentials: gives a CI job's token, which does not last.
        self.job_token: Callable[[], str] | None = None
        self.http = Http(f"{url}/api/v1/", f"Bearer {credentials.secret}" if credentials.secret else "")
        self.tickets: Tickets = {}
        self.keep_tickets: Callable[[Tickets], object] = lambda tickets: None

    def _require_token(self) -> None:
        if self.job_token:
            self.http.authorization = f"Bearer {self.job_token()}"
        if not self.http.authorization:
            raise Forbidden("A portal needs a collector's token. Set APEPORTAL_TOKEN.")

    def check(self) -> str:
        self._require_token()
        # No bytes have this digest, so a token with the right to upload gets 400, and nothing is stored.
        reply = self.http.send("PUT", f"logs/{'0' * 64}/", content=b"check")
        if reply.status != 400 or sha256(b"check").encode() not in reply.body:
            reply.checked()
            raise Invalid(f"{self.url} does not answer as a portal does.")
        return ""

    def address(self, path: str) -> str:
        return f"{self.url}/api/v1/{path.partition('/')[0]}/{PurePosixPath(path).stem}/"

    def history_of(self, repository: str) -> Json:
        """What the portal has of this repository's history, as `releases.Sent`."""
        self._require_token()
        return self.http.ask("GET", f"history/?{urlencode({'repository': repository})}").json

    def list(self) -> Iterator[Entry]:
        raise Invalid(PUBLISH_ONLY)

    def fetch(self, path: str) -> bytes:
        raise Invalid(PUBLISH_ONLY)

    def _send_new_part(self, data: bytes, digest: str) -> Reply:
        """Sends a log without the beginning that the portal already has from here, or else whole."""
        sent = ((length, earlier) for earlier, (length, _) in self.tickets.items())
        if prefix := digest if digest in self.tickets else longest_prefix(data, sent):
            length, ticket = self.tickets[prefix]
            reply = self.http.send("PUT", f"logs/{digest}/", {"Prefix-Ticket": ticket}, content=data[length:])
            if reply.status not in (400, 409):  # 400 is from a portal that did not see the ticket
                return reply.checked()
        return self.http.ask("PUT", f"logs/{digest}/", content=data)

    def _note_ticket(self, data: bytes, digest: str, ticket: str) -> None:
        earlier = [entry for entry in self.tickets.items() if entry[0] != digest]
        self.tickets = dict([*earlier, (digest, (len(data), ticket))][-MOST_TICKETS:])
        self.keep_tickets(self.tickets)

    def publish(self, path: str, data: bytes) -> str:
        self._require_token()
        digest = sha256(data)
        if path.startswith(f"{LOGS}/"):
            reply = self._send_new_part(data, digest)
        else:
            reply = self.http.ask("POST", "evidence/", {"Content-Type": "application/json"}, content=data)
        if reply.json.get("digest") != digest:
            raise Invalid(f"{self.url} did not confirm the upload's digest.")
        if ticket := text(reply.json.get("ticket")):
            self._note_ticket(data, digest, ticket)
        return path

    def delete(self, path: str, digest: str) -> Deletion:
        return Deletion(Outcome.NOT_OURS, "A portal deletes a log through its own erasure requests.")
