"""Adding our hook to a harness's settings, and taking it out, with everything else left as it is."""

import json
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from apeportal.errors import Invalid
from evidence.collector.harnesses import HARNESSES
from evidence.collector.state import State, replace_file
from evidence.formats.values import Json, items, mapping, text

# In every command of ours, wherever the package was installed at the time.
MARK = "evidence/collector/entry.py"
# These give the last hook about a second, unless told otherwise. Codex allows no more than three.
SESSION_END_SECONDS = {"claude-code": 10, "codex": 3}


def unfailing(command: list[str]) -> str:
    # Python exits with 2 if the script has been uninstalled, which a harness would take for "block".
    return f"{shlex.join(command)} || true"


def _read(path: Path) -> tuple[Json, str]:
    """A harness's settings, and the text that they were read from."""
    try:
        content = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
        settings = json.loads(content.strip() or "{}")
    except ValueError as error:
        raise Invalid(f"{path} was left alone: it is not plain JSON ({error}). Comments would be lost.") from None
    if not isinstance(settings, dict) or not isinstance(settings.get("hooks", {}), dict):
        raise Invalid(f"{path} was left alone: it is not an object of settings, with `hooks` an object too.")
    return settings, content


def _without_ours(entries: list[Any]) -> list[Any]:
    kept = []
    for entry in entries:
        inner = mapping(entry).get("hooks")
        if isinstance(inner, list) and inner:
            if others := _without_ours(inner):
                kept.append(entry | {"hooks": others})
        elif MARK not in text(mapping(entry).get("command") or mapping(entry).get("bash")):
            kept.append(entry)
    return kept


def _entry(command: str, harness: str, event: str) -> Json:
    if harness == "cursor":
        return {"command": command}
    if harness == "copilot-cli":
        return {"type": "command", "bash": command}
    hook: Json = {"type": "command", "command": command}
    if event == "SessionEnd" and harness in SESSION_END_SECONDS:
        hook["timeout"] = SESSION_END_SECONDS[harness]
    return {"hooks": [hook]}


def hooks_of(command: str, harness: str) -> Json:
    """The `hooks` of a harness's settings that run this command on each event that is recorded."""
    return {event: [_entry(command, harness, event)] for event in HARNESSES[harness].events.split()}


def with_hook(settings: Json, harness: str, command: str) -> Json:
    """The settings with a hook that runs this command, in place of any other of ours. With no command, with none."""
    hooks = dict(settings.get("hooks", {}))
    events = hooks_of(command, harness) if command else {}
    for event in dict.fromkeys([*hooks, *events]):
        entries = items(hooks.get(event))
        others = _without_ours(entries)
        if event in events:
            # Codex trusts a hook by its position, so one that is already right stays where it is.
            if (ours := events[event][0]) not in entries:
                hooks[event] = [*others, ours]
        elif others != entries:
            hooks[event] = others
            if not others:
                del hooks[event]
    wanted = settings | {"hooks": hooks}
    if command and harness in ("cursor", "copilot-cli"):
        wanted = {"version": 1} | wanted
    if not hooks and settings.get("hooks") != {}:
        del wanted["hooks"]
    return wanted


def set_hook(state: State, harness: str, *, installed: bool) -> None:
    command = unfailing(state.command("record", harness)) if installed else ""
    path = HARNESSES[harness].hooks_file.resolve()  # it may be a link into someone's dotfiles
    edit_settings(path, lambda settings: with_hook(settings, harness, command), new_mode=0o600)


def edit_settings(path: Path, change: Callable[[Json], Json], *, new_mode: int) -> None:
    settings, content = _read(path)
    wanted = change(settings)
    if wanted == settings:
        return
    # The file keeps its indentation, line endings and permissions.
    indented = re.search(r'\n([ \t]+)"', content)
    written = json.dumps(wanted, indent=indented[1] if indented else "  ", ensure_ascii=False) + "\n"
    if "\r\n" in content:
        written = written.replace("\n", "\r\n")
    mode = path.stat().st_mode & 0o777 if path.exists() else new_mode
    try:
        replace_file(path, written.encode(errors="backslashreplace"), mode)  # a lone surrogate, as JSON spells it
    except OSError as error:
        raise Invalid(f"{path} cannot be written: {error.strerror}.") from None
