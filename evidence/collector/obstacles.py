"""What keeps a harness from running a hook that is in its settings. Each harness skips such a hook in silence."""

import os
import plistlib
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers.expat import ExpatError

import msgspec

from evidence.collector.fleet import on_system
from evidence.collector.harness_hooks import MARK
from evidence.collector.harnesses import HARNESSES
from evidence.collector.managed import managed_file
from evidence.collector.mcp import read_settings
from evidence.formats.values import Json, items, mapping, mappings, sha256, text

CLAUDE_PROFILE = "/Library/Managed Preferences/com.anthropic.claudecode.plist"
# Each starts Claude Code without its users' hooks.
CLAUDE_MODES = ("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE")
PROJECT_SETTINGS = ("settings.json", "settings.local.json")
CODEX_TIMEOUT = 600
ASK_ADMINISTRATOR = "Ask your administrator to run `apeportal fleet install`."


class Handler(NamedTuple):
    """Our command for one event, and its place in that event's list."""

    event: str
    position: tuple[int, int]
    fields: Json

    @property
    def command(self) -> str:
        return text(self.fields.get("command") or self.fields.get("bash"))


class Hook(NamedTuple):
    """Our hook, as one settings file has it."""

    harness: str
    file: Path
    is_managed: bool
    handlers: list[Handler]


class Setting(NamedTuple):
    value: Any
    file: Path | None = None


def _read(file: Path) -> Json:
    """Empty for a file that is absent or cannot be read."""
    if file.suffix != ".plist":
        return read_settings(file) or {}
    try:
        return mapping(plistlib.loads(file.read_bytes()))
    except (OSError, ValueError, ExpatError):
        return {}


def _handlers(file: Path) -> Iterator[Handler]:
    for event, groups in mapping(_read(file).get("hooks")).items():
        for number, group in enumerate(mappings(groups)):
            for place, fields in enumerate(mappings(group.get("hooks", [group]))):
                handler = Handler(event, (number, place), fields)
                if MARK in handler.command and group.get("matcher") in (None, "", "*"):
                    yield handler


def _system_file(harness: str) -> Path:
    moved = harness == "gemini-cli" and os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
    return Path(moved) if moved else managed_file(harness)


def installed_hooks(harness: str) -> list[Hook]:
    """The managed one first."""
    places = ((_system_file(harness), True), (HARNESSES[harness].hooks_file, False))
    return [Hook(harness, file, is_managed, found) for file, is_managed in places if (found := [*_handlers(file)])]


def is_left_behind(name: str) -> bool:
    """Whether our hook is in the harness's usual folder, while a variable has the harness look in another."""
    harness = HARNESSES[name]
    usual = Path.home() / harness.folder_name / harness.hooks_name
    return usual != harness.hooks_file and any(_handlers(usual))


def _setting(files: Iterable[Path], *names: str) -> Setting:
    """A setting as the last of these files that has it gives it."""
    found = Setting(None)
    for file in files:
        value: Any = _read(file)
        for name in names:
            value = mapping(value).get(name)
        if value is not None:
            found = Setting(value, file)
    return found


def _disabling(files: Iterable[Path]) -> Iterator[str]:
    """A project's settings cannot switch on what its user's have switched off."""
    return (f"Remove disableAllHooks from {file}." for file in files if _read(file).get("disableAllHooks"))


def _claude_code(hook: Hook, project: Path) -> Iterator[str]:
    home = HARNESSES["claude-code"].folder
    own = [home / "settings.json", *(project / ".claude" / name for name in PROJECT_SETTINGS)]
    drop_ins = managed_file("claude-code").parent
    policy = [drop_ins.with_name("managed-settings.json"), *sorted(drop_ins.glob("*.json"))]
    # Only one source of managed settings counts: the organisation's server, then a device profile, then these files.
    if higher := next(filter(_read, (home / "remote-settings.json", on_system(CLAUDE_PROFILE))), None):
        policy = [higher]
        if hook.is_managed and not any(_handlers(higher)):
            yield f"The managed settings in {higher} replace it. Copy its hooks to where those are set."
    yield from _disabling(policy if hook.is_managed else [*own, *policy])
    if hook.is_managed:
        return
    for mode in CLAUDE_MODES:
        setting = _setting([*own, *policy], "env", mode)
        if str(setting.value or os.environ.get(mode)).lower() in ("1", "true", "yes", "on"):
            yield f"Remove {mode} from {setting.file or 'the environment'}."
    if (only := _setting(policy, "allowManagedHooksOnly")).value:
        yield f"{only.file} sets allowManagedHooksOnly. {ASK_ADMINISTRATOR}"
    plugins = _setting(policy, "strictPluginOnlyCustomization")
    if plugins.value is True or "hooks" in items(plugins.value):
        yield f"{plugins.file} sets strictPluginOnlyCustomization. {ASK_ADMINISTRATOR}"


def _is_trusted_by_codex(hook: Hook, handler: Handler, states: Json) -> bool:
    """Codex keeps a digest of each hook that its user has reviewed, under the hook's place."""
    event = re.sub(r"(?<!^)(?=[A-Z])", "_", handler.event).lower()
    timeout = handler.fields.get("timeout", CODEX_TIMEOUT)
    reviewed = {"type": "command", "command": handler.command, "timeout": timeout, "async": False}
    digest = sha256(msgspec.json.encode({"event_name": event, "hooks": [reviewed]}, order="sorted"))
    keys = (":".join(map(str, (file, event, *handler.position))) for file in (hook.file, hook.file.resolve()))
    known = (mapping(states.get(key)) for key in keys)
    return any(one.get("trusted_hash") == f"sha256:{digest}" and one.get("enabled") is not False for one in known)


def _codex(hook: Hook, project: Path) -> Iterator[str]:
    requirements = managed_file("codex")
    own = HARNESSES["codex"].folder / "config.toml"
    is_project_trusted = _setting([own], "projects", str(project), "trust_level").value == "trusted"
    layers = [
        requirements.with_name("config.toml"),
        own,
        *([project / ".codex/config.toml"] if is_project_trusted else []),
        requirements.with_name("managed_config.toml"),
        requirements,
    ]
    switch = _setting(layers, "features", "hooks")
    if switch.value is None:
        switch = _setting(layers, "features", "codex_hooks")  # its earlier name
    if switch.value is False:
        yield f"Hooks are switched off under [features] in {switch.file}. Set `hooks = true` there."
    if hook.is_managed:
        return
    if _setting([requirements], "allow_managed_hooks_only").value:
        yield f"{requirements} sets allow_managed_hooks_only. {ASK_ADMINISTRATOR}"
    states = mapping(_setting([own], "hooks", "state").value)
    if not all(_is_trusted_by_codex(hook, handler, states) for handler in hook.handlers):
        yield "It is not trusted, or is switched off. Open /hooks in Codex, and trust each of its events."


def _copilot_cli(hook: Hook, project: Path) -> Iterator[str]:
    shared = [project / folder / name for folder in (".claude", ".github/copilot") for name in PROJECT_SETTINGS]
    yield from _disabling([] if hook.is_managed else [hook.file, *shared])


def _is_trusted_by_gemini(folder: Path, layers: list[Path]) -> bool:
    said = os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")
    if said == "false" or os.environ.get("GEMINI_RESTRICTED_MODE") == "true":
        return False
    if said == "true" or _setting(layers, "security", "folderTrust", "enabled").value is False:
        return True
    file = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or HARNESSES["gemini-cli"].folder / "trustedFolders.json"
    rules = _read(Path(file))
    covering = [
        path
        for path, level in rules.items()
        if folder.is_relative_to((Path(path).parent if level == "TRUST_PARENT" else Path(path)).resolve())
    ]
    return bool(covering) and rules[max(covering, key=len)] in ("TRUST_FOLDER", "TRUST_PARENT")


def _gemini_cli(hook: Hook, project: Path) -> Iterator[str]:
    system = _system_file("gemini-cli")
    defaults = Path(os.environ.get("GEMINI_CLI_SYSTEM_DEFAULTS_PATH") or system.with_name("system-defaults.json"))
    own = HARNESSES["gemini-cli"].hooks_file
    if not _is_trusted_by_gemini(project, [defaults, own, system]):
        yield "It runs no hook in a folder that is not trusted. Start `gemini` here, and trust this one."
    layers = [defaults, own, project / ".gemini/settings.json", system]
    if (switch := _setting(layers, "hooksConfig", "enabled")).value is False:
        yield f"Set hooksConfig.enabled to true in {switch.file}."
    commands = {handler.command for handler in hook.handlers}
    for file in layers:
        if commands.intersection(map(text, items(_setting([file], "hooksConfig", "disabled").value))):
            yield f"Remove it from hooksConfig.disabled in {file}."


SWITCHES: dict[str, Callable[[Hook, Path], Iterator[str]]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "copilot-cli": _copilot_cli,
    "gemini-cli": _gemini_cli,
}


def _command_problems(hook: Hook, state_folder: Path) -> Iterator[str]:
    again = ASK_ADMINISTRATOR if hook.is_managed else "Run `apeportal hook install`."
    if missing := set(HARNESSES[hook.harness].events.split()) - {handler.event for handler in hook.handlers}:
        yield f"It lacks the event {min(missing)}. {again}"
    for command in {handler.command for handler in hook.handlers}:
        try:
            python, _, script, folder, *_ = shlex.split(command)
        except ValueError:
            yield f"Its command has been changed. {again}"
            continue
        if not os.access(python, os.X_OK) or not os.access(script, os.R_OK):
            yield f"Its program, {python} with {script}, is gone or may not be read. {again}"
        elif folder and Path(folder) != state_folder:
            yield f"It records to {folder}, but this clone's settings are in {state_folder}. {again}"


def obstacles(hook: Hook, project: Path, state_folder: Path) -> list[str]:
    """Why the hook would not record a session in this project, each with its remedy."""
    switches = SWITCHES.get(hook.harness)
    return [*_command_problems(hook, state_folder), *(switches(hook, project) if switches else ())]
