"""Matching names against the patterns that people type."""

import functools
import re
from collections.abc import Iterable
from fnmatch import translate

from evidence.formats.components import fold


@functools.lru_cache(1000)
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(fold(pattern).replace("[", "[[]")) for pattern in patterns) or "(?!)")


def like(name: str, patterns: Iterable[str]) -> bool:
    """In any letter case. Only * and ? are special: names of models hold brackets."""
    return bool(_expression(tuple(patterns)).match(fold(name)))
