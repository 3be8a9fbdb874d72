"""Applying the fleet file to the clone in the current folder: what `hook install` does, with nobody asked."""

import fcntl
import getpass
from pathlib import Path

import msgspec

from apeportal.errors import Invalid
from evidence.collector import git, git_hooks, sessions
from evidence.collector.fleet import FLEET_FILE, checked_file, circumstances, on_system, read_fleet
from evidence.collector.state import State, locate, replace_file
from evidence.formats.patterns import matches


class Fleet(msgspec.Struct):
    """The fleet file."""

    to: str
    repositories: list[str]
    # A registry's user name, and its secret or a portal's token.
    credentials: tuple[str, str] = ("", "")


def current_fleet() -> Fleet | None:
    try:
        return msgspec.json.decode(data, type=Fleet) if (data := read_fleet()) else None
    except msgspec.MsgspecError as error:
        raise Invalid(f"{on_system(FLEET_FILE)} cannot be read: {error}. Run `apeportal fleet install`.") from None


def covered_name(fleet: Fleet) -> str:
    """The name under which the fleet covers this clone, if it does. A fork is covered through its other remote."""
    return next((name for name in git.repositories() if matches(name, fleet.repositories)), "")


def _start(state: State, git_folder: str, fleet: Fleet, name: str) -> None:
    owner = state.read("repositories").get(git_folder, {}).get("owner")
    owner = git.git("config", "user.email", may_fail=True) or owner or getpass.getuser()
    if any(fleet.credentials):
        state.put("credentials", fleet.to, fleet.credentials)
    state.put("repositories", git_folder, {"to": fleet.to, "owner": owner, "repository": name, "by_fleet": True})
    git_hooks.install_all(state)  # `doctor` names a hook that was left alone


def _stop(state: State, git_folder: str) -> None:
    sessions.queue_all(state, state.repositories()[git_folder])
    state.put("repositories", git_folder, None)


def enrol_here(state: State) -> None:
    checkout = locate(Path.cwd())
    fleet = current_fleet()
    if not checkout or not fleet:
        return
    git_folder = str(checkout.git_folder)
    state.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (state.folder / "enrol.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # hooks run in parallel
        if name := covered_name(fleet):
            _start(state, git_folder, fleet, name)
        elif state.read("repositories").get(git_folder, {}).get("by_fleet"):
            _stop(state, git_folder)
        replace_file(checked_file(state, checkout.git_folder), circumstances(state, checkout.git_folder))
