"""The patterns that people type: one language for repositories, and globs for other names.

A repository pattern is a name, as `repository_name` spells it, in which `*` stands for any text. It also covers
everything below it, so a host or an organisation stands for its repositories. Only a lone `*` covers work whose
repository is not known.
"""

import functools
import re
from collections.abc import Collection, Iterable
from fnmatch import translate

from apeportal.errors import Invalid
from evidence.formats.addresses import repository_name
from evidence.formats.components import fold

EVERYTHING = "*"
LONGEST_PATTERN = 300
MOST_PATTERNS = 200
EXAMPLES = "github.com/acme/orders, github.com/acme or github.com/acme/pay-*"
# `matches` for PostgreSQL. Querysets use it through `evidence.records.repositories.within`.
SQL_MATCH = "({column} || '/') LIKE ANY({patterns}::text[])"
# `as_like` for one stored pattern, which has no backslash.
SQL_AS_LIKE = "replace(replace(replace({pattern}, chr(37), '\\' || chr(37)), '_', '\\_') || '/*', '*', chr(37))"

QUERY_OF_URL = re.compile(r"\?\w+=\S*$")
OTHER_WILDCARDS = re.compile(r"[?\[\]{}|^$\\]|^!")
SEPARATORS = re.compile(r"[\s,;\"'<>]")


def has_host(name: str) -> bool:
    """Whether the name begins with a host. `acme/orders` does not, and could be anywhere."""
    host, *path = name.split("/")
    return "." in host or "*" in host or len(path) > 1


def read_pattern(typed: str, *, needs_host: bool = True) -> str:
    """Checks a typed name, glob or clone address, and gives it the spelling that is stored and matched."""
    typed = QUERY_OF_URL.sub("", typed.strip())
    if len(typed) > LONGEST_PATTERN:
        raise Invalid(f"A repository pattern has up to {LONGEST_PATTERN} characters.")
    # The slash tells the port in `host:8443` from a path. Messages show this name, since an address can hold a token.
    pattern = repository_name(typed + "/")
    if not pattern:
        raise Invalid(f"Name a repository, such as {EXAMPLES}.")
    if SEPARATORS.search(pattern) or not pattern.isprintable():
        raise Invalid(f"{pattern!r} is not one repository. Type each by itself with no quotes, such as {EXAMPLES}.")
    if OTHER_WILDCARDS.search(pattern) or "?" in typed:
        raise Invalid(f"The repository {pattern!r} can have no wildcard but *, as in github.com/acme/*.")
    _check_steps(pattern)
    if needs_host and not has_host(pattern):
        raise Invalid(f"The repository {pattern!r} needs its host, as in github.com/{pattern}.")
    return pattern


def _check_steps(pattern: str) -> None:
    steps = pattern.split("/")
    # A remote can be a folder, such as /srv/git/orders. A shorter one is a name that lost its host.
    if not steps[0] and len(steps) > 3:
        steps = steps[1:]
    if {"", ".", ".."} & set(steps):
        raise Invalid(f"{pattern!r} is not a repository's name. Type one such as {EXAMPLES}.")
    if "-" in steps[1:]:
        repository = "/".join(steps[: steps.index("-", 1)])
    elif steps[0] == "github.com":
        repository = "/".join(steps[:3])
    else:
        return
    if repository != pattern:
        raise Invalid(f"{pattern!r} is a place inside a repository. Type {repository}.")


def read_patterns(typed: Iterable[str], *, needs_host: bool = True) -> list[str]:
    """Each pattern once, in the order given. A blank entry is refused, since no patterns can mean no limit."""
    patterns = list(dict.fromkeys(read_pattern(entry, needs_host=needs_host) for entry in typed))
    if len(patterns) > MOST_PATTERNS:
        raise Invalid(f"Name up to {MOST_PATTERNS} repositories at a time. A * stands for any text.")
    return patterns


def on_any_host(patterns: Iterable[str]) -> list[str]:
    """For patterns that were read without `needs_host`: `shop/orders` then also means `*/shop/orders`."""
    return [spelling for pattern in patterns for spelling in (pattern, f"*/{pattern}")]


def _glob(pattern: str) -> str:
    """What a name must match as a whole, once it has a slash at its end."""
    return f"{pattern}/*"


@functools.lru_cache(1000)
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    globs = (re.sub(r"[\[?]", r"[\g<0>]", _glob(pattern)) for pattern in patterns)
    return re.compile("|".join(map(translate, globs)) or "(?!)")


def matches(repository: str, patterns: Iterable[str]) -> bool:
    """Whether any of the patterns covers this name, which is empty if the repository is not known."""
    return bool(_compiled(tuple(patterns)).match(repository + "/"))


def as_like(patterns: Iterable[str]) -> list[str]:
    """The parameter of `SQL_MATCH`. PostgreSQL could not compile a long list as one regular expression."""
    return [re.sub(r"[\\%_]", r"\\\g<0>", _glob(pattern)).replace("*", "%") for pattern in patterns]


def in_scope(repository: str, limits: Collection[str]) -> bool:
    """Whether a key or a rule with these limits counts in this repository. A limited one needs a name."""
    return not limits or (bool(repository) and matches(repository, limits))


@functools.lru_cache(1000)
def _expression(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(fold(pattern).replace("[", "[[]")) for pattern in patterns) or "(?!)")


def like(name: str, patterns: Iterable[str]) -> bool:
    """Whether the name matches one of the globs, in any letter case.

    Only * and ? are special: names of models hold brackets.
    """
    return bool(_expression(tuple(patterns)).match(fold(name)))
