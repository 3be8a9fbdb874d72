"""The harness process that runs a hook: how it was started, and from which files. Only the standard library."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from evidence.collector.harnesses import HARNESSES

PROC = Path("/proc")
# A harness runs a hook through a shell.
MOST_ANCESTORS = 3
VERSION = re.compile(r"\d+\.\d+\.\d[\w.+-]*")
INTERPRETERS = ("node", "bun")


class Launch(NamedTuple):
    pid: int
    parent: int
    # With the pid, it tells this process from any other.
    started: str
    words: list[str]
    # The file that is running, or its script.
    program: Path
    has_terminal: bool

    def gives(self, options: str) -> bool:
        """Whether any of these options, with spaces between, is on the command line."""
        return not set(options.split()).isdisjoint(word.partition("=")[0] for word in self.words[1:])

    def values(self, *options: str) -> list[str]:
        """What follows each of these options, up to the next option."""
        found = []
        is_value = False
        for word in self.words[1:]:
            if word.startswith("-"):
                name, equals, value = word.partition("=")
                is_value = name in options
                found += [value] if is_value and equals else []
            elif is_value:
                found.append(word)
        return found


def _script(words: list[str]) -> str:
    is_script = Path(words[0]).name in INTERPRETERS
    return next((word for word in words[1:] if not word.startswith("-")), "") if is_script else ""


def _from_proc(pid: int) -> Launch:
    folder = PROC / str(pid)
    fields = (folder / "stat").read_text().rpartition(")")[2].split()
    words = os.fsdecode((folder / "cmdline").read_bytes()).rstrip("\0").split("\0")
    program = folder / "cwd" / _script(words) if _script(words) else (folder / "exe").readlink()
    has_terminal = str((folder / "fd/0").readlink()).startswith(("/dev/pts/", "/dev/tty"))
    return Launch(pid, int(fields[1]), fields[19], words, program, has_terminal)


def _from_ps(pid: int) -> Launch:
    """For macOS, which has no /proc. A word with a space in it comes apart."""
    import subprocess

    command = ["ps", "-ww", "-o", "ppid=", "-o", "tty=", "-o", "lstart=", "-o", "args=", "-p", str(pid)]
    line = subprocess.run(command, capture_output=True, check=False, env={"PATH": os.defpath}).stdout
    parent, terminal, *rest = os.fsdecode(line).split()
    words = rest[5:]
    program = Path(_script(words) or words[0])
    return Launch(pid, int(parent), "".join(rest[:5]), words, program, not terminal.startswith("?"))


def launch_of(harness: str) -> Launch | None:
    """None if this harness did not start the hook itself."""
    read = _from_proc if PROC.exists() else _from_ps
    name = HARNESSES[harness].program
    pid = os.getppid()
    with contextlib.suppress(OSError, ValueError, IndexError):
        for _ in range(MOST_ANCESTORS):
            process = read(pid)
            path = Path(_script(process.words) or process.words[0])
            if path.stem == name or harness in path.parts or path.parent.parent.name == name:
                return process
            pid = process.parent
    return None


def npm_package(folder: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / "package.json").read_bytes())
        return {"package": str(manifest["name"]), "ecosystem": "npm", "version": str(manifest["version"])}
    return {}


def npm_package_of(file: Path) -> dict[str, str]:
    for folder in file.resolve().parents:
        scoped = folder.parent.name.startswith("@")
        if (folder.parent.parent if scoped else folder.parent).name == "node_modules":
            return npm_package(folder)
    return {}


def harness_version(harness: str, launch: Launch) -> str:
    """The version that is running, or an empty string. Another copy may be first on the PATH."""
    if harness == "copilot-cli":  # its program only starts whichever version it has fetched
        name = Path(os.environ.get("COPILOT_CLI_RESOLVED_DIST_DIR", "")).name
        return name if VERSION.fullmatch(name) else ""
    if not launch.program.is_absolute() or not launch.program.exists():  # such as after an update
        return ""
    real = launch.program.resolve()
    if "node_modules" in real.parts:
        return re.sub(r"-(?:linux|darwin)-\w+$", "", npm_package_of(real).get("version", ""))
    # Installers that use no npm put the version in a folder's or the file's name.
    return next((name for name in (real.name, real.parent.name) if VERSION.fullmatch(name)), "")


def is_attended(harness: str, launch: Launch) -> bool:
    """Whether a person is at the harness: in a terminal, or in an editor that drives it."""
    if harness == "claude-code" and (said := os.environ.get("CLAUDE_CODE_SESSION_ATTENDED")):
        return said == "1"
    if launch.gives(HARNESSES[harness].editor_options):
        return True
    return launch.has_terminal and not launch.gives(HARNESSES[harness].headless_options)
