"""The files of a repository that a harness takes as instructions, and those that they import."""

import functools
import posixpath
import re
from collections.abc import Collection, Iterator

from evidence.collector import git
from evidence.collector.harnesses import HARNESSES
from evidence.formats.json_records import read_records
from evidence.formats.values import Json, items, mapping, sha256, text

IMPORT = re.compile(r"(?<![\w`])@([^\s`'\"()<>]+)")
CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LINK_MODE = "120000"


@functools.lru_cache(32)
def _blob(blob: str) -> bytes:
    """The commits of a range mostly have the same instructions."""
    return git.git_bytes("cat-file", "blob", blob)


class Tree:
    """The files of one commit."""

    def __init__(self, commit: str) -> None:
        entries = (entry.partition("\t") for entry in git.names("ls-tree", "-r", "-z", "--full-tree", commit))
        files = {path: facts.split() for facts, _, path in entries if facts.split()[1] == "blob"}
        self.modes = {path: mode for path, (mode, _, _) in files.items()}
        self.blobs = {path: blob for path, (_, _, blob) in files.items()}

    def _bytes(self, path: str) -> bytes:
        return _blob(self.blobs[path])

    def find(self, beside: str, name: str) -> str:
        """The path of the file that is so named in another, if the commit has it."""
        path = posixpath.normpath(posixpath.join(posixpath.dirname(beside), name))
        return path if path in self.modes else ""

    def read(self, path: str) -> tuple[bytes, list[str]]:
        """The text that a harness gets for the path, and the files that the path links to on the way."""
        linked: list[str] = []
        while self.modes[path] == LINK_MODE:
            target = self.find(path, self._bytes(path).decode(errors="surrogateescape"))
            if not target or target in linked:
                break
            linked.append(path := target)
        return self._bytes(path), linked

    def imports(self, path: str, content: bytes) -> Iterator[str]:
        for name in IMPORT.findall(CODE_BLOCK.sub("", content.decode(errors="surrogateescape"))):
            if found := self.find(path, name) or self.find(path, name.rstrip(".,;:!?")):
                yield found


def _gemini_names(tree: Tree) -> list[str]:
    """A project's settings can have Gemini CLI read other files, such as AGENTS.md."""
    path = HARNESSES["gemini-cli"].project_servers
    records = read_records(tree.read(path)[0]) if path in tree.modes else []
    settings = mapping(records[0].value) if records else {}
    return [text(name) for name in items(mapping(settings.get("context")).get("fileName"))]


def _entry_points(tree: Tree, harness: str) -> Iterator[str]:
    pattern = re.compile(HARNESSES[harness].instructions)
    more = _gemini_names(tree) if harness == "gemini-cli" else []
    for path in tree.modes:
        name = posixpath.basename(path)
        stands_in = harness == "claude-code" and name == "AGENTS.md" and not tree.find(path, "CLAUDE.md")
        if pattern.fullmatch(path) or name in more or stands_in:
            yield path


def instruction_files(commit: str, harnesses: Collection[str]) -> list[Json]:
    """As context artifacts. One in a subfolder is listed though the agent may not have gone there."""
    known = [name for name in HARNESSES if name in harnesses]
    if not known:
        return []
    tree = Tree(commit)
    digests = {}
    for harness in known:
        paths = list(_entry_points(tree, harness))
        for path in paths:  # which grows
            content, linked = tree.read(path)
            digests[path] = sha256(content)
            imported = tree.imports(path, content) if HARNESSES[harness].has_imports else ()
            paths += [found for found in dict.fromkeys([*linked, *imported]) if found not in paths]
    return [{"uri": path, "tags": ["instructions"], "digest": {"sha256": digests[path]}} for path in sorted(digests)]
