"""The skills, plugins and instruction files that a session loaded, however its harness shows them."""

import re
from collections.abc import Iterator
from typing import Any

from evidence.formats.components import Component, Kind, Use
from evidence.formats.logs.calls import path_of, paths_read
from evidence.formats.logs.events import Event
from evidence.formats.values import mapping, text

SKILL_FILE = "SKILL.md"
SKILL_TOOLS = ("Skill", "skill", "activate_skill", "use_skill")
SKILL_KEYS = ("skill", "name", "skill_name", "command")
HOME = re.compile(r"^(?:/root|~|(?:[A-Za-z]:)?/(?:home|Users)/[^/]+)/")
# The marketplace, the plugin and its version.
PLUGIN_FOLDER = re.compile(r"/plugins/cache/([^/]{1,200})/([^/]{1,200})/([^/]{1,100})/")
LONGEST_PATH = 1000
# How each harness heads what it loads: Claude Code and Codex a skill; Codex, Gemini CLI and Copilot CLI instructions.
SKILL_HEADING = re.compile(r"Base directory for this skill: (.{1,1000})|<skill>\s*<name>[^<]*+</name>\s*<path>([^<]*+)")
FOLDER_HEADING = re.compile(r"# AGENTS\.md instructions(?: for (.{1,1000}))?")
FILE_HEADINGS = re.compile(
    r'--- Context from: ([^\n]{1,300}?) ---|<imported_custom_instruction source="([^"]{1,1000})"'
)


def skill(name: Any, use: Use = Use.USED) -> Iterator[Component]:
    """A skill, with its plugin if it is named `PLUGIN:SKILL`."""
    name = text(name).removeprefix("/")
    yield Component(Kind.SKILL, name, use=use)
    if ":" in name:
        yield Component(Kind.PLUGIN, name.partition(":")[0], use=use)


def _skill_in(path: str) -> Iterator[Component]:
    folder = path.strip().replace("\\", "/").removesuffix(SKILL_FILE).rstrip("/")
    name = folder.rpartition("/")[2]
    if plugin := PLUGIN_FOLDER.search(folder):
        yield Component(Kind.PLUGIN, f"{plugin[2]}@{plugin[1]}", plugin[3])
        name = f"{plugin[2]}:{name}"
    yield Component(Kind.SKILL, name)


def instructions(path: str, cwd: str) -> Component:
    """An instruction file, by its path from the working or the home folder. The rest would name the person."""
    path = path.strip().replace("\\", "/")
    inside = path.removeprefix(cwd[:LONGEST_PATH].replace("\\", "/").rstrip("/") + "/") if cwd else path
    return Component(Kind.CONTEXT, HOME.sub("", inside))


def loaded_by(call: Event, command: str) -> list[Component]:
    """What a call loads. Some harnesses have a tool for skills, and in others the agent reads the skill's file."""
    if call.tool in SKILL_TOOLS:
        arguments = mapping(call.data)
        return list(skill(next((arguments[key] for key in SKILL_KEYS if key in arguments), "")))
    if SKILL_FILE not in (command or path_of(call)):
        return []
    paths = (path for path in paths_read(call) if path.endswith((f"/{SKILL_FILE}", f"\\{SKILL_FILE}")))
    return [component for path in paths for component in _skill_in(path)]


def loaded_as(context: Event, cwd: str) -> Iterator[Component]:
    """What the harness says that it loaded, in text that it gave the model."""
    words = context.text
    if found := SKILL_HEADING.match(words):
        yield from _skill_in(found[1] or found[2])
    elif found := FOLDER_HEADING.match(words):
        yield instructions(f"{found[1]}/AGENTS.md" if found[1] else "AGENTS.md", cwd)
    elif "--- Context from: " in words or "<imported_custom_instruction" in words:
        yield from (instructions(found[1] or found[2], cwd) for found in FILE_HEADINGS.finditer(words))
