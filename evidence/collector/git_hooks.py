"""Our line in the repository's post-commit and pre-push hooks, beside whatever they already do."""

import re
import shlex
import stat
from pathlib import Path

from evidence.collector import git
from evidence.collector.harness_hooks import MARK
from evidence.collector.state import State, replace_file

HOOKS = ("post-commit", "pre-push")
SHEBANG = b"#!/bin/sh\n"
SHELL_SCRIPT = re.compile(rb"#!.*\b(?:ba|da|z|k)?sh\b.*\n")


def hook_line(state: State, hook: str) -> str:
    """Our line in a hook. It leaves standard input, which lists the refs being pushed, to the rest of the hook."""
    return f'{shlex.join(state.command(hook))} "${{1-}}" </dev/null || true\n'


def hook_path(hook: str) -> Path:
    return git.git_path("hooks") / hook


def _is_shared(hook: str) -> bool:
    """Whether others get this file from the repository, so that a path of this machine must stay out of it."""
    path = hook_path(hook).resolve()
    tree = git.working_tree()
    if not path.is_relative_to(tree) or ".git" in path.relative_to(tree).parts:
        return False
    return not git.git("check-ignore", str(path), may_fail=True)


def why_left_alone(hook: str) -> str:
    """Why our line cannot be added to a hook, or an empty string if it can.

    Such a hook cannot be moved aside and wrapped either: hook managers go by their file's name and folder.
    """
    path = hook_path(hook)
    if _is_shared(hook):
        return "is shared"
    if path.is_symlink():
        return "is a link"
    if not path.exists():
        return ""
    script = path.read_bytes()
    if MARK.encode() in script:
        return ""
    if not path.stat().st_mode & stat.S_IXUSR:
        return "is switched off"
    return "" if SHELL_SCRIPT.match(script) else "is not a shell script"


def is_current(state: State, hook: str) -> bool:
    path = hook_path(hook)
    if not path.exists() or not path.stat().st_mode & stat.S_IXUSR:
        return False
    return any(line.encode() in path.read_bytes() for line in (hook_line(state, hook), f"apeportal hook {hook}"))


def _without_ours(script: bytes) -> bytes:
    return b"".join(line for line in script.splitlines(keepends=True) if MARK.encode() not in line)


def install(state: State, hook: str) -> None:
    path = hook_path(hook)
    script = _without_ours(path.read_bytes()) if path.exists() else SHEBANG
    mode = path.stat().st_mode if path.exists() else 0o755
    first, _, rest = script.partition(b"\n")
    replace_file(path, first + b"\n" + hook_line(state, hook).encode() + rest, mode & 0o777 | stat.S_IXUSR)


def install_all(state: State) -> list[str]:
    """Returns what the user must do about each hook that was left alone."""
    problems = []
    for name in HOOKS:
        if is_current(state, name):
            continue
        if why := why_left_alone(name):
            path = hook_path(name)
            problems.append(f'{path} {why}, so have it run this yourself: apeportal hook {name} "$@"')
        else:
            install(state, name)
    return problems


def uninstall(hook: str) -> None:
    path = hook_path(hook)
    if not path.exists():
        return
    script = _without_ours(path.read_bytes())
    if script == path.read_bytes():
        return
    if script == SHEBANG:
        path.unlink()
    else:
        replace_file(path, script, path.stat().st_mode & 0o777)
