"""The collector's folder, outside every working tree. This module uses only the standard library."""

import contextlib
import fcntl
import json
import os
import sys
import time
import zlib
from pathlib import Path

from apeportal.errors import Refusal

ENTRY = Path(__file__).with_name("entry.py")
LARGEST_ERROR_LOG = 100_000
# Empty files beside a session's log. It has only reached into the repository from outside:
GUEST = ".guest"
# It has committed or pushed in this turn, so the rest of the turn is to be sent:
MORE = ".more"
# Git's own hook has bound it to a commit, at the time of this file:
BOUND = ".bound"
# An empty file beside a repository's sessions. Git's own hook has pushed the notes, at the time of this file.
PUSHED = "last.pushed"


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Writes a file so that it appears whole or not at all."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(data)
        os.fchmod(file.fileno(), mode)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


class Checkout:
    """A working tree, and the git folder that it shares with the repository's other worktrees."""

    # Not a dataclass or a NamedTuple, whose imports would slow every hook.
    def __init__(self, tree: Path, git_folder: Path) -> None:
        self.tree = tree
        self.git_folder = git_folder


def locate(folder: Path) -> Checkout | None:
    """Finds the checkout that contains a folder, without running git."""
    folder = folder.resolve()
    for tree in (folder, *folder.parents):
        git = tree / ".git"
        if git.is_file():
            git = tree / git.read_text().removeprefix("gitdir:").strip()
            if (git / "commondir").exists():
                git /= (git / "commondir").read_text().strip()
        if (git / "HEAD").exists():
            return Checkout(tree, git.resolve())
    return None


class RecordedRepository:
    """A repository in which sessions are recorded."""

    def __init__(self, state: "State", git_folder: str, settings: dict) -> None:
        self.to: str = settings["to"]
        self.masks = not settings.get("keeps_secrets")
        self.owner: str = settings["owner"]
        self.name: str = settings["repository"]
        self.tree = Path(git_folder.removesuffix("/.git"))
        self.sessions = state.folder / "sessions" / f"{self.tree.name}-{zlib.crc32(os.fsencode(git_folder)):08x}"


class State:
    def __init__(self, folder: str = "") -> None:
        if not folder and (home := os.environ.get("APEPORTAL_HOME")):
            folder = f"{home}/collector"
        folder = folder or f"{os.environ.get('XDG_STATE_HOME') or '~/.local/state'}/apeportal"
        self.folder = Path(folder).expanduser().resolve()
        self.errors = self.folder / "errors.log"

    def read(self, name: str) -> dict:
        try:
            return json.loads((self.folder / f"{name}.json").read_bytes())
        except FileNotFoundError:
            return {}

    def put(self, name: str, key: str, value: object) -> None:
        """Sets one key in one of the folder's JSON files. None removes the key."""
        entries = self.read(name) | {key: value}
        if value is None:
            del entries[key]
        replace_file(self.folder / f"{name}.json", json.dumps(entries, indent=2).encode())

    def secret(self, name: str) -> bytes:
        """The random bytes in one of the folder's files. They are made at first use, and stay on the machine."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with os.fdopen(os.open(self.folder / name, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not (secret := file.read()):
                secret = os.urandom(32)
                file.write(secret)
            return secret

    def repositories(self) -> dict[str, RecordedRepository]:
        return {git: RecordedRepository(self, git, settings) for git, settings in self.read("repositories").items()}

    def repository_at(self, folder: Path) -> RecordedRepository | None:
        """The recorded repository that contains a folder.

        A submodule's git folder lies inside its parent's, so it counts as that repository unless listed itself.
        """
        repositories = self.repositories()
        checkout = locate(folder)
        if not checkout:
            return None
        for git_folder in map(str, (checkout.git_folder, *checkout.git_folder.parents)):
            if git_folder in repositories:
                return repositories[git_folder]
        return None

    def command(self, *words: str) -> list[str]:
        """The command line that runs entry.py."""
        # -I keeps the repository's own files off the import path; -S saves time where no package is needed.
        return [sys.executable, "-IS" if words[0] == "record" else "-I", str(ENTRY), str(self.folder), *words]

    def start(self, *words: str, folder: Path | None = None, wait: float = 0) -> None:
        """Runs entry.py in the background, with no tie to the caller's pipes, which a harness would wait on."""
        # Most events start nothing. os.posix_spawn lacks setsid in some builds.
        from subprocess import DEVNULL, Popen, TimeoutExpired

        command = self.command(*words)
        task = Popen(command, cwd=folder, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
        if wait:
            with contextlib.suppress(TimeoutExpired):
                task.wait(wait)

    def note_error(self, action: str, error: Exception) -> str:
        """Notes a hook's failure. Of an unforeseen one, whose message could quote a log, only the kind and place."""
        from traceback import extract_tb

        place = "".join(f" in {Path(at.filename).name}:{at.lineno}" for at in extract_tb(error.__traceback__)[-1:])
        unexpected = f"Unexpected {type(error).__name__}{place}."
        message = str(error) if isinstance(error, Refusal | OSError) else unexpected
        with contextlib.suppress(OSError):
            full = self.errors.exists() and self.errors.stat().st_size > LARGEST_ERROR_LOG
            with self.errors.open("w" if full else "a", errors="replace") as file:
                file.write(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {action}: {message}\n")
        return message
