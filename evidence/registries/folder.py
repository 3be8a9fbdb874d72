"""A folder, or one file, as a registry."""

import contextlib
import itertools
import os
import posixpath
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path

from apeportal.errors import Conflict, Invalid, NotFound, Unavailable
from evidence.formats.values import sha256
from evidence.registries.protocol import EVIDENCE, OTHER_BYTES, Ability, Deletion, Entry, Outcome

DRAFT_SUFFIX = ".apeportal-draft"


def _logs_first(child: os.DirEntry[str]) -> tuple[bool, bool, str]:
    """A sort key. Evidence read before its logs would block until they come, and be summed up again for each."""
    return child.name == EVIDENCE, not child.is_dir(follow_symlinks=False), child.name


class Folder:
    kind = "Folder"
    abilities = frozenset(Ability)

    def __init__(self, location: Path) -> None:
        self.location = location.expanduser().resolve()
        self.root = self.location.parent if self.location.is_file() else self.location
        self.url = self.location.as_uri()

    def _real_path(self, path: str) -> str:
        real = os.path.realpath(f"{self.root}/{path}")
        if not real.startswith(f"{self.root}/".replace("//", "/")):
            raise Invalid("It leads out of the folder, so it is not followed.")
        return real

    def _entry(self, path: str, status: os.stat_result) -> Entry:
        # A writer can set mtime back, but not ctime.
        return Entry(path, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}", status.st_size)

    def _walk(self, prefix: str) -> Iterator[Entry]:
        try:
            children = sorted(os.scandir(f"{self.root}/{prefix}"), key=_logs_first)
        except OSError as error:
            if not prefix:
                raise Unavailable(f"{self.root} cannot be listed: {error.strerror}.") from None
            yield Entry(prefix, "", 0)  # fetching it reports the cause, and the other folders go on
            return
        for child in children:
            if child.name == ".git" or child.name.endswith(DRAFT_SUFFIX):
                continue
            if child.is_dir(follow_symlinks=False):
                yield from self._walk(f"{prefix}{child.name}/")
            elif child.is_file():
                with contextlib.suppress(FileNotFoundError):  # a writer's own draft, renamed since it was listed
                    yield self._entry(prefix + child.name, child.stat())
            elif child.is_symlink():
                yield Entry(prefix + child.name, "", 0)

    def check(self) -> str:
        next(self.list(), None)
        return "" if os.access(self.root, os.W_OK) else "It is read-only for this user."

    def address(self, path: str) -> str:
        return path  # relative, since every machine mounts the folder somewhere else

    def list(self) -> Iterator[Entry]:
        if self.location != self.root:
            return iter([self._entry(self.location.name, self.location.stat())])
        return self._walk("")

    def fetch(self, path: str, most: int | None = None) -> bytes:
        try:
            with os.fdopen(os.open(self._real_path(path), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(most or os.fstat(file.fileno()).st_size)
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound("It is not there.") from None
        except OSError as error:
            raise Unavailable(f"It cannot be read: {error.strerror}.") from None

    def publish(self, path: str, data: bytes) -> str:
        if self.location != self.root:
            raise Invalid(f"{self.location} is a file, and only a folder takes uploads.")
        target = Path(self._real_path(path))
        if target.exists():
            if self.fetch(path) != data:
                raise Conflict(f"{path} already holds other bytes.")
            return path
        draft = target.with_name(secrets.token_hex(8) + DRAFT_SUFFIX)
        try:
            self.root.stat()  # a share that is not mounted must not be made anew
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(data)
            draft.replace(target)
        except OSError as error:
            with contextlib.suppress(OSError):  # part of a log, which no listing shows and no erasure would find
                draft.unlink()
            raise Unavailable(f"{path} cannot be written: {error.strerror}.") from None
        return path

    def is_mounted(self, path: str, others: Iterable[str]) -> bool:
        """Whether the file, its subfolder or another known file is there. A bare mount point is a folder too."""
        proofs = itertools.chain([path, posixpath.dirname(path)], others)
        return any(proof and os.path.lexists(self.root / proof) for proof in proofs)

    def delete(self, path: str, digest: str) -> Deletion:
        if not self.root.is_dir():
            return Deletion(Outcome.REFUSED, "The folder is not there, so its files cannot be checked.")
        try:
            if sha256(self.fetch(path)) != digest:
                return Deletion(Outcome.GONE, OTHER_BYTES)
            Path(self._real_path(path)).unlink()
        except NotFound:
            pass
        except (Invalid, Unavailable, OSError) as error:
            return Deletion(Outcome.REFUSED, getattr(error, "strerror", None) or str(error))
        return Deletion(Outcome.GONE)
