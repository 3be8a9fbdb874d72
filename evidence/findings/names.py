"""Telling a name from other text of a log. Only names leave the log, for a signed statement or the database.

A model can write its arguments where a tool's name belongs, and a harness its banner for a version.
"""

import functools
import re

from evidence.findings.detection import detect_secrets
from evidence.formats.components import Component
from evidence.formats.logs.events import LEFT_OUT
from evidence.formats.shell import DATABASE_CLIENTS, SHELLS
from evidence.formats.values import sha256

LONGEST_NAME = 200
LONGEST_LABEL = 300


def _few_words(word: str, most: int) -> re.Pattern[str]:
    """A pattern for a few such words. No word but the first may be a command's option."""
    return re.compile(rf"{word}(?: (?!--?\w){word}){{0,{most - 1}}}")


# A few words with no quotes or operators. The longest real ones read "search (github MCP Server)".
NAME = _few_words(r"[\w.:/@+()\[\]-]+", 5)
LABEL = _few_words(r"[\w.:/@+()\[\]~^<>=*,|!'%#-]+", 6)


PROGRAMS = {
    *DATABASE_CLIENTS, *SHELLS, "aws", "cat", "cd", "chmod", "cp", "curl", "docker", "echo", "export", "find", "gh",
    "git", "grep", "head", "htpasswd", "kubectl", "login", "ls", "mkdir", "mv", "node", "npm", "npx", "passwd", "pip",
    "printf", "python", "python3", "rg", "rm", "scp", "sed", "ssh", "sshpass", "sudo", "tail", "touch", "wget",
}  # fmt: skip


def _is_command(name: str) -> bool:
    """Whether it is a program with operands. A tool can be called "git status", or "git (github MCP Server)"."""
    first, _, rest = name.partition(" ")
    if first.rpartition("__")[2] not in PROGRAMS or rest.startswith("(") or "mcp" in rest.lower().split():
        return False
    return any(mark in rest for mark in " ./@:")


def as_name(given: str) -> str:
    """Its first line if that is a name, and otherwise nothing."""
    name = given.strip().partition("\n")[0]
    if len(name) > LONGEST_NAME or not NAME.fullmatch(name) or _is_command(name) or detect_secrets(name):
        return ""
    return name


def is_label(text: str) -> bool:
    """Whether it could be an id, an address, a person or a range of versions, which take more punctuation."""
    if not text:
        return True
    return len(text) <= LONGEST_LABEL and bool(LABEL.fullmatch(text)) and not detect_secrets(text)


@functools.lru_cache(4096)
def without_text(component: Component) -> Component:
    """The component itself, unless part of it is no name."""
    # A key joins a server's name to that of its tool or package.
    if as_name(component.name) != component.name.strip() or not all(map(is_label, component.key.split("/", 1))):
        return Component(component.kind, LEFT_OUT, use=component.use)
    if not is_label(component.version.strip()):
        return component._replace(version=as_name(component.version))
    return component


def as_id(given: str) -> str:
    """An id as it may be stored. Other text is replaced by its hash, which still joins the session's logs."""
    return given if is_label(given) else sha256(given.encode(errors="replace"))
