"""The sessions recorded on this machine: taking snapshots of them, queuing those for upload, and deleting old ones."""

import contextlib
import fcntl
import json
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from apeportal.errors import TooLarge
from evidence.collector.masking import Masker, mask_growing_log
from evidence.collector.outbox import Outbox
from evidence.collector.scope import is_foreign
from evidence.collector.session_files import SessionFile, files_of, working_folders
from evidence.collector.state import GUEST, RecordedRepository, State, replace_file
from evidence.formats.json_records import read_records
from evidence.formats.logs import hooks
from evidence.formats.logs.events import rows_of
from evidence.formats.values import sha256
from evidence.registries.protocol import LOGS

# A session this quiet is taken to have ended, since a harness that crashes or is closed does not say so.
IDLE_SECONDS = 15 * 60
KEPT_DAYS = 30
# Beside a session's log: the size of each of its files when it was last queued.
QUEUED = ".queued"


class Snapshot(NamedTuple):
    # The hook log comes first.
    logs: list[bytes]
    sizes: dict[str, int]
    # One of the session's files could not be read.
    lacks_file: bool


def recorded(repository: RecordedRepository) -> list[Path]:
    return sorted(repository.sessions.glob("*.jsonl"))


def read_rows(path: Path) -> bytes:
    """Reads a session's log under a lock, so that no row is half written."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return file.read()


def _shareable_files(state: State, repository: RecordedRepository, path: Path, data: bytes) -> list[SessionFile]:
    """The session's other files, unless they also hold its work in a repository that is not recorded."""
    rows = list(rows_of(read_records(data)))
    remarks = hooks.remarks_on(rows)
    if hooks.HAS_GAP in remarks:
        return []
    files = files_of(path, rows)
    if hooks.LACKS_BEGINNING in remarks or path.with_suffix(GUEST).exists():
        folders = {folder for file in files if not file.output_of for folder in working_folders(file.path)}
        folders |= working_folders(path)
        if any(is_foreign(state, repository, folder) for folder in folders):
            return []
    return files


def snapshot(state: State, repository: RecordedRepository, path: Path, *, masks: bool) -> Snapshot:
    """The session's logs as they stand, and as they may be uploaded."""
    rows = read_rows(path)
    logs = {str(path): rows}
    sizes = {str(path): len(rows)}
    lacks_file = False
    for file in _shareable_files(state, repository, path, rows):
        try:
            sizes[str(file.path)] = file.path.stat().st_size
            logs |= {f"{file.path} {number}": log for number, log in enumerate(file.logs(growing=True))}
        except (OSError, TooLarge) as error:  # the hook log must still go
            state.note_error("snapshot", error)
            lacks_file = True
    if masks:
        masker = Masker(state.secret("masking.key"))
        progress = path.with_suffix(".masked")
        logs = {name: mask_growing_log(log, masker, progress / sha256(os.fsencode(name))) for name, log in logs.items()}
    return Snapshot(list(logs.values()), sizes, lacks_file)


def queue(state: State, repository: RecordedRepository, path: Path) -> Snapshot:
    """Puts a snapshot of the session in the outbox."""
    taken = snapshot(state, repository, path, masks=repository.masks)
    for log in taken.logs:
        Outbox(state).put(repository.to, LOGS, log)
    replace_file(path.with_suffix(QUEUED), json.dumps(taken.sizes).encode())
    return taken


def is_queued(path: Path) -> bool:
    """Whether none of the session's files has grown since it was last queued."""
    mark = path.with_suffix(QUEUED)
    if not mark.exists():
        return False
    sizes = json.loads(mark.read_bytes())
    by_file = sizes if isinstance(sizes, dict) else {path: sizes}  # marks once held only the log's own size
    return all(not Path(file).exists() or Path(file).stat().st_size == size for file, size in by_file.items())


def is_due(path: Path) -> bool:
    """Whether it has more to upload. A guest is uploaded only once it has been bound to a commit."""
    is_mere_guest = path.with_suffix(GUEST).exists() and not path.with_suffix(QUEUED).exists()
    return not is_mere_guest and not is_queued(path)


def queue_all(state: State, repository: RecordedRepository) -> None:
    for path in filter(is_due, recorded(repository)):
        queue(state, repository, path)


def _delete_old(repository: RecordedRepository) -> None:
    """Deletes old sessions that have been queued, with all that is kept beside them."""
    oldest = time.time() - KEPT_DAYS * 24 * 3600
    for path in recorded(repository):
        if path.stat().st_mtime < oldest and not is_due(path):
            path.unlink()
    for path in repository.sessions.glob("*"):
        if path.lstat().st_mtime < oldest and not path.with_suffix(".jsonl").exists():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def queue_ended(state: State, ended: str = "") -> None:
    """Queues the session whose path is `ended`, and those that have gone quiet. Deletes the old ones."""
    for repository in state.repositories().values():
        for path in recorded(repository):
            with contextlib.suppress(FileNotFoundError):  # another sender has just tidied it away
                if is_due(path) and (str(path) == ended or time.time() - path.stat().st_mtime > IDLE_SECONDS):
                    queue(state, repository, path)
        with contextlib.suppress(FileNotFoundError):
            _delete_old(repository)
