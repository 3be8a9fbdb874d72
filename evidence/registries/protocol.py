"""What the portal and the collector ask of a place that holds evidence and logs."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple, Protocol

from apeportal.errors import Unavailable

# The two groups of files, which are also the top folders of what is published.
LOGS = "logs"
EVIDENCE = "evidence"


def log_path(digest: str) -> str:
    return f"{LOGS}/{digest[:2]}/{digest}.log"


def evidence_path(digest: str) -> str:
    return f"{EVIDENCE}/{digest[:2]}/{digest}.json"


class Credentials(NamedTuple):
    """A name and password, an S3 key pair, or a token alone in `secret`."""

    user: str = ""
    secret: str = ""

    def __repr__(self) -> str:
        return "Credentials(...)"


class Entry(NamedTuple):
    """One file of a listing."""

    path: str
    # Changes whenever the bytes may have: an unchanged file is not fetched again.
    stamp: str
    size: int


# The stamp of evidence that its registry says is revoked.
REVOKED = "revoked"


class Ability(StrEnum):
    READ = "read"
    PUBLISH = "publish"
    DELETE = "delete"


class Outcome(StrEnum):
    GONE = "gone"
    PENDING = "awaiting the registry's clean-up"
    REFUSED = "refused"
    NOT_OURS = "not ours to delete"


class Deletion(NamedTuple):
    """What came of asking a registry to delete a file."""

    outcome: Outcome
    detail: str = ""


OTHER_BYTES = "The place now holds other bytes, which were left alone."


class Throttled(Unavailable):
    """The registry asked for a longer pause than is worth waiting through."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"The registry is busy, and asked to be left alone for {seconds:.0f} seconds.")
        self.seconds = seconds


class Source(Protocol):
    """What an import reads. It fails with `Unavailable` where trying again may help, else with another `Refusal`."""

    url: str

    def list(self) -> Iterator[Entry]: ...

    def fetch(self, path: str) -> bytes: ...


class Registry(Source, Protocol):
    kind: str
    abilities: frozenset[Ability]

    def check(self) -> str:
        """Reaches the registry without changing it, and says what bears on keeping or deleting files there."""

    def address(self, path: str) -> str:
        """The URI under which evidence cites what was published as `path`. It needs no network."""

    def publish(self, path: str, data: bytes) -> str:
        """Returns the path that `list` will give it. Publishing the same bytes again changes nothing."""

    def delete(self, path: str, digest: str) -> Deletion:
        """Removes the file only if its sha256 is `digest`, then checks."""
