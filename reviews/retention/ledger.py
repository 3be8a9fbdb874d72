"""The ledger: what was destroyed, written to the log store before the database commits it.

A restore takes the database back, and leaves the ledger as it is. Entries hold digests, random names and keyed hashes.
Each has a seal, and one whose seal is not this portal's is never applied.

Listing the ledger takes longer as it grows, so `newest/` holds an empty file named after its last entry. A database
that has applied that entry was not restored since, and need not look at the others.

Every later release must read these files, so the JSON keys of `Entry` and `DeletedLog` never change.
"""

import secrets
from collections.abc import Iterator
from datetime import datetime
from uuid import UUID

import msgspec
from django.conf import settings
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apeportal.storage import ownership, store
from apeportal.trail.models import Entry as TrailEntry
from apeportal.workspaces.models import Identity, Workspace
from evidence.records.models import Log
from reviews.retention.models import AppliedEntry, Deletion, Erasure

# The trail's names for an entry that was passed over.
DAMAGED = "ledger.damaged"
FOREIGN = "ledger.foreign"


class DeletedLog(msgspec.Struct, omit_defaults=True):
    """One log's new state, and the fields of its `Deletion`."""

    digest: str
    state: str
    cause: str
    ground: str
    approvers: list[str] = []
    under_floor: bool = False
    strays: list[str] = []
    named_in_path: bool = False
    removes_copies: bool = False
    session_mark: str = ""
    opening_mark: str = ""
    opening_events: int = 0
    started_at: datetime | None = None

    @classmethod
    def of(cls, deletion: Deletion) -> "DeletedLog":
        return cls(
            digest=deletion.log.digest,
            state=deletion.log.state,
            cause=deletion.cause,
            ground=deletion.ground,
            approvers=deletion.approvers,
            under_floor=deletion.under_floor,
            strays=deletion.strays,
            named_in_path=deletion.named_in_path,
            removes_copies=deletion.removes_copies,
            session_mark=deletion.session_mark,
            opening_mark=deletion.opening_mark,
            opening_events=deletion.opening_events,
            started_at=deletion.started_at,
        )

    def to_deletion(self, log: Log, erasure: Erasure | None) -> Deletion:
        """An unsaved row."""
        return Deletion(
            workspace_id=log.workspace_id,
            log=log,
            erasure=erasure,
            cause=self.cause,
            ground=self.ground,
            approvers=self.approvers,
            under_floor=self.under_floor,
            strays=self.strays,
            named_in_path=self.named_in_path,
            removes_copies=self.removes_copies,
            session_mark=self.session_mark,
            opening_mark=self.opening_mark,
            opening_events=self.opening_events,
            started_at=self.started_at,
        )


class Entry(msgspec.Struct, omit_defaults=True):
    """One file of the ledger: all that one transaction destroys."""

    at: datetime = msgspec.field(default_factory=timezone.now)
    request: UUID | None = None
    logs: list[DeletedLog] = msgspec.field(default_factory=list, name="losses")
    # Notes and stored files.
    blobs: list[str] = []
    # By id, the mark of each blanked component's identity.
    components: dict[int, str] = {}
    # By column, the digests of the deleted logs in which it was blanked.
    log_columns: dict[str, list[str]] = {}
    executions: list[UUID] = []
    # The state in which this leaves the request, if it ends the portal's own part.
    ends_as: str = ""
    # A signed deletion record.
    record: bytes = b""


def mark(value: str | bytes, length: int = 16) -> str:
    """A short keyed hash by which a value is recognised again. It means nothing without the portal's secret."""
    return salted_hmac("apeportal.retention.mark", value, algorithm="sha256").hexdigest()[:length]


def _folder(workspace: Workspace) -> str:
    """The workspace's folder of the ledger. It goes by name, to cover one made anew after its database was lost."""
    return f"{ownership.LEDGER}/{workspace.name}"


def path_of(workspace: Workspace, name: str) -> str:
    return f"{_folder(workspace)}/{name}"


def _entry_names(folder: str) -> set[str]:
    return {name for name in store.listing(folder)[1] if name.endswith(".json")}


def _applied_among(workspace: Workspace, names: set[str]) -> set[str]:
    return set(AppliedEntry.objects.of(workspace).filter(name__in=names).values_list("name", flat=True))


def append(workspace: Workspace, entry: Entry) -> None:
    """Writes an entry to the log store.

    Call under the write lock, and apply the entry in the same transaction. If that is lost, it is reapplied.
    """
    folder = _folder(workspace)
    name = f"{timezone.now():%Y%m%dT%H%M%S.%f}-{secrets.token_hex(4)}.json"
    superseded = _applied_among(workspace, _entry_names(f"{folder}/newest"))
    path = path_of(workspace, name)
    data = msgspec.json.encode(entry)
    seal = ownership.seal_path(Identity.objects.get().portal, settings.SECRET_KEY, path, data)
    store.write({seal: b"", path: data, f"{folder}/newest/{name}": b""})
    for earlier in superseded:
        store.delete(f"{folder}/newest/{earlier}")
    AppliedEntry.objects.create(workspace=workspace, name=name)


def is_applied(workspace: Workspace) -> bool:
    """Whether this database has applied the whole ledger. Takes the same time however long the ledger is."""
    newest = _entry_names(f"{_folder(workspace)}/newest")
    if not newest:
        return not unapplied(workspace)
    return _applied_among(workspace, newest) == newest


def unapplied(workspace: Workspace) -> list[str]:
    """The names of the entries that this database has not applied, oldest first."""
    names = _entry_names(_folder(workspace))
    if not names:
        return []
    return sorted(names.difference(AppliedEntry.objects.of(workspace).values_list("name", flat=True)))


class PassedOver(Exception):
    """An entry that must not be applied."""

    def __init__(self, action: str, reason: str) -> None:
        super().__init__(reason)
        self.action = action


def read(workspace: Workspace, name: str) -> Entry:
    """Reads an entry. Raises `PassedOver` if it is damaged or is not this portal's."""
    path = path_of(workspace, name)
    data = store.read(path)
    try:
        entry = msgspec.json.decode(data, type=Entry)
    except msgspec.DecodeError:  # as when its writer died, before it had deleted anything
        raise PassedOver(DAMAGED, "is damaged") from None
    if not ownership.is_sealed(Identity.objects.get().portal, settings.SECRET_KEY, path, data):
        raise PassedOver(FOREIGN, "does not bear this portal's seal")
    return entry


def _applied(workspace: Workspace) -> Iterator[str]:
    passed_over = TrailEntry.objects.of(workspace).filter(action__in=[DAMAGED, FOREIGN]).values("target")
    return AppliedEntry.objects.of(workspace).exclude(name__in=passed_over).values_list("name", flat=True).iterator()


def applied_paths(workspace: Workspace) -> Iterator[str]:
    return (path_of(workspace, name) for name in _applied(workspace))


def lost_entries(workspace: Workspace) -> Iterator[str]:
    """The names of applied entries whose files are missing or unsound, so that a restore could not reapply them."""
    for name in _applied(workspace):
        try:
            read(workspace, name)
        except (FileNotFoundError, PassedOver):
            yield name
