"""Harnesses' managed settings, which an administrator keeps for all of a machine's users."""

import json
import re
import stat
import sys
import tomllib
from pathlib import Path

import msgspec

from apeportal.errors import Invalid
from evidence.collector import harness_hooks
from evidence.collector.enrolment import Fleet
from evidence.collector.fleet import FLEET_FILE, on_system
from evidence.collector.state import ENTRY, replace_file
from evidence.formats.values import Json, mapping

SUPPORT = "/Library/Application Support"
# By harness, the file on Linux and the one on macOS.
FILES = {
    "claude-code": (
        "/etc/claude-code/managed-settings.d/apeportal.json",
        f"{SUPPORT}/ClaudeCode/managed-settings.d/apeportal.json",
    ),
    "codex": ("/etc/codex/requirements.toml",) * 2,
    "copilot-cli": ("/etc/github-copilot/policy.d/apeportal.json",) * 2,
    "cursor": ("/etc/cursor/hooks.json", f"{SUPPORT}/Cursor/hooks.json"),
    "gemini-cli": ("/etc/gemini-cli/settings.json", f"{SUPPORT}/GeminiCli/settings.json"),
}
FOR_EVERYONE = 0o644
# TOML cannot be written back with its comments, so our lines are marked, and the others are never touched.
TOML_MARK = "  # apeportal"
FEATURES = re.compile(r"(?m)^ *\[ *features *\].*\n")


def managed_file(harness: str) -> Path:
    return on_system(FILES[harness][sys.platform == "darwin"])


def _command(harness: str) -> str:
    """It names no folder for the collector's state, so each user's own is taken."""
    return harness_hooks.unfailing([sys.executable, "-IS", str(ENTRY), "", "record", harness])


def _make_folder(folder: Path) -> None:
    """Under sudo the umask may keep everyone else out."""
    if not folder.exists():
        _make_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)


def _toml_hooks(command: str) -> list[str]:
    lines = []
    for event, [group] in harness_hooks.hooks_of(command, "codex").items():
        lines += [f"[[hooks.{event}]]", f"[[hooks.{event}.hooks]]"]
        lines += [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in group["hooks"][0].items()]
    return lines


def _parse_toml(path: Path, content: str) -> Json:
    try:
        return tomllib.loads(content)
    except ValueError as error:
        raise Invalid(f"{path} was left alone: it cannot take the hooks as TOML tables ({error}).") from None


def _set_requirements(path: Path, command: str) -> None:
    """Codex's requirements also pin its hooks on, so that a user's own settings cannot switch them off."""
    before = path.read_text() if path.exists() else ""
    content = "".join(f"{line}\n" for line in before.splitlines() if not line.endswith(TOML_MARK))
    if command:
        pinned = mapping(_parse_toml(path, content).get("features")).get("hooks")
        if pinned is False:
            raise Invalid(f"{path} was left alone: it switches all hooks off, with `hooks = false` under [features].")
        lines = _toml_hooks(command)
        if not pinned and FEATURES.search(content):
            content = FEATURES.sub(rf"\g<0>hooks = true{TOML_MARK}\n", content, count=1)
        elif not pinned:
            lines = ["[features]", "hooks = true", *lines]
        content += "".join(f"{line}{TOML_MARK}\n" for line in lines)
        _parse_toml(path, content)  # Codex does not start on a broken file
    if content != before:
        replace_file(path, content.encode(), FOR_EVERYONE)


def set_managed_hook(harness: str, *, installed: bool) -> None:
    """Adds our hook to a harness's managed settings, or takes it out. All else in them stays."""
    path = managed_file(harness).resolve()
    if not installed and not path.exists():
        return
    _make_folder(path.parent)
    command = _command(harness) if installed else ""
    if harness == "codex":
        _set_requirements(path, command)
    elif not installed and path.stem == "apeportal":
        path.unlink()
    else:

        def change(settings: Json) -> Json:
            wanted = harness_hooks.with_hook(settings, harness, command)
            if harness == "gemini-cli" and installed:  # the system's word outranks a user's
                wanted["hooksConfig"] = mapping(wanted.get("hooksConfig")) | {"enabled": True}
            return wanted

        harness_hooks.edit_settings(path, change, new_mode=FOR_EVERYONE)


def write_fleet(fleet: Fleet | None) -> None:
    path = on_system(FLEET_FILE)
    if fleet:
        _make_folder(path.parent)
        replace_file(path, msgspec.json.format(msgspec.json.encode(fleet)) + b"\n", FOR_EVERYONE)
    else:
        path.unlink(missing_ok=True)


def closed_to_others() -> Path | None:
    """A folder or file of this installation that keeps the machine's other users from running its hooks."""
    for path in (Path(sys.executable), ENTRY):
        for part in (*reversed(path.parents), *reversed(path.resolve().parents), path):
            if not part.stat().st_mode & (stat.S_IXOTH if part.is_dir() else stat.S_IROTH):
                return part
    return None
