"""Matching names and repositories against the patterns that people type."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from evidence.formats.components import fold


def like(name: str, patterns: Iterable[str]) -> bool:
    """In any letter case. Only * and ? are special: names of models hold brackets."""
    return any(fnmatchcase(fold(name), fold(pattern).replace("[", "[[]")) for pattern in patterns)


def within(repository: str, patterns: Iterable[str]) -> bool:
    """A host or an organisation stands for every repository in it. No pattern covers an unnamed repository."""
    return bool(repository) and any(like(repository, (pattern, f"{pattern}/*")) for pattern in patterns)


def in_scope(repository: str, limits: Collection[str]) -> bool:
    """Whether a key or a rule that is limited to these repositories counts in this one. With no limits, it does."""
    return not limits or within(repository, limits)
