"""The predicates that `apeportal history` and `apeportal deployed` sign."""

from datetime import datetime
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta

from apeportal.errors import Invalid
from evidence.formats.values import EARLIEST, LATEST, Json

ID = "(?:[0-9a-f]{40}|[0-9a-f]{64})"
# PostgreSQL can store neither a NUL nor a lone surrogate.
TEXT = r"^[^\x00-\x1f\ud800-\udfff]*\Z"
CommitId = Annotated[str, Meta(pattern=rf"^{ID}\Z")]
Name = Annotated[str, Meta(min_length=1, max_length=500, pattern=TEXT)]
OptionalName = Annotated[str, Meta(max_length=500, pattern=TEXT)]
Time = Annotated[datetime, Meta(tz=True)]
# A clone with no remote is named by its first commit, after this.
UNNAMED = "unnamed/"


class Tag(msgspec.Struct, frozen=True, omit_defaults=True):
    commit: CommitId
    # An annotated tag's own id, by which GitHub's release attestations may name it.
    object: CommitId | None = None


class Rewrite(msgspec.Struct, frozen=True):
    """`copy` holds the change of `original`, and does not descend from it."""

    copy: CommitId
    original: CommitId
    how: Literal["cherry-pick", "rebase", "squash"]


class History(msgspec.Struct, rename="camel", omit_defaults=True):
    """What is new in a repository. A long history goes in several parts, of which only the last has a `head`."""

    repository: Name
    time: Time
    # The digest of the statement that this one adds to. None if it starts afresh.
    follows: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] | None = None
    # Each commit's id and then its parents', as `git rev-list --parents` prints them. Parents come first.
    commits: list[Annotated[str, Meta(pattern=rf"^{ID}(?: {ID})*\Z")]] = []
    rewrites: list[Rewrite] = []
    # The default branch, and its latest commit.
    branch: OptionalName = ""
    head: CommitId | None = None
    # None for a tag that was deleted. A tag that is not named stays as it was.
    tags: dict[Name, Tag | None] = {}
    # The rest is for the next run. Whether `tags` names them all, so that it need not read further back:
    has_all_tags: bool = False
    # Commits that have been sent with all their ancestors.
    tips: list[CommitId] = []


class Sent(msgspec.Struct):
    """What a destination already has of a history."""

    # The digest and time of its latest statement.
    latest: str | None = None
    time: Time | None = None
    tips: list[CommitId] = []
    tags: dict[Name, Tag] = {}
    # Whether the next statement should name every tag again.
    wants_all_tags: bool = False


class Deployment(msgspec.Struct, omit_defaults=True):
    """The statement's subject runs in this environment from this time on."""

    environment: Name
    time: Time
    # It replaces the last deployment there of the same repository and service.
    service: OptionalName = ""
    repository: OptionalName = ""


Predicate = TypeVar("Predicate", History, Deployment)


def read_predicate(predicate: Json, shape: type[Predicate]) -> Predicate:
    try:
        read = msgspec.convert(predicate, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Invalid(f"The {shape.__name__.lower()} cannot be read, so it does not count: {error}.") from None
    if not EARLIEST <= read.time < LATEST:
        raise Invalid(f"The {shape.__name__.lower()} does not count, because its time is out of range.")
    return read
