"""In which recorded repositories an event belongs. This module uses only the standard library."""

import os
import re
from pathlib import Path

from evidence.collector.state import RecordedRepository, State, locate


def mentions(text: str, tree: Path, folder: Path) -> bool:
    """Whether a command or a path, given in that folder, names the working tree or something in it."""
    spellings = [str(tree), os.path.relpath(tree, folder.resolve())]
    if tree.is_relative_to(home := Path.home().resolve()):
        spellings.append(f"~/{tree.relative_to(home)}")
    named = (re.escape(spelling) for spelling in spellings if spelling.strip("./~") and spelling in text)
    return any(re.search(rf"(?:(?<![\w./~-])|(?<=\\n))(?:\./)?{name}(?![\w.-])", text) for name in named)


def is_foreign(state: State, repository: RecordedRepository, folder: Path) -> bool:
    """Whether the folder is in a repository whose work must not go where this one's sessions go."""
    if other := state.repository_at(folder):
        return other.to != repository.to
    checkout = locate(folder)
    return checkout is not None and checkout.tree != Path.home().resolve()  # which some keep their dotfiles in
