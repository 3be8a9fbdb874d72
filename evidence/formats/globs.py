"""Matching names and repositories against the patterns that people type."""

import functools
import re
from collections.abc import Collection, Iterable
from fnmatch import translate

from evidence.formats.components import fold


@functools.lru_cache(1000)
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(fold(pattern).replace("[", "[[]")) for pattern in patterns) or "(?!)")


def like(name: str, patterns: Iterable[str]) -> bool:
    """In any letter case. Only * and ? are special: names of models hold brackets."""
    return bool(_expression(tuple(patterns)).match(fold(name)))


def within(repository: str, patterns: Iterable[str]) -> bool:
    """A host or an organisation stands for every repository in it. No pattern covers an unnamed repository."""
    return bool(repository) and any(like(repository, (pattern, f"{pattern}/*")) for pattern in patterns)


def in_scope(repository: str, limits: Collection[str]) -> bool:
    """Whether a key or a rule that is limited to these repositories counts in this one. With no limits, it does."""
    return not limits or within(repository, limits)
