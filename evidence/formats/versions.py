"""Versions and ranges of them. A version that cannot be placed is neither in a range nor out of it."""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from apeportal.errors import Invalid
from evidence.formats.components import PYPI

SEMVER = "semver"
NATIVE = {
    PYPI: "PypiVersion",
    "maven": "MavenVersion",
    "rubygems": "RubygemsVersion",
    "nuget": "NugetVersion",
    "debian": "DebianVersion",
    "ubuntu": "DebianVersion",
    "alpine": "AlpineLinuxVersion",
}
LONGEST_VERSION = 100
LONGEST_RANGE = 1000
DOTTED = re.compile(r"(\d+(?:\.\d+)*)(-[0-9A-Za-z.-]+)?(?:\+[0-9A-Za-z.-]+)?", re.ASCII)
WILDCARD = re.compile(r"(\d+(?:\.\d+)*)(?:\.[xX*])+", re.ASCII)
TERM = re.compile(r"(>=|<=|!=|~=|==?|[<>^~])?\s*[vV]?([^\s,<>=!^~]+)[\s,]*")
# How advisories and people put a range into words.
_V = r"v?(\d[\w.+*-]*?)"
IN_WORDS = [
    (re.compile(rf"{words}(?![\w.+*-])", re.IGNORECASE), signs)
    for words, signs in (
        (r"\b(?:(?:all|any) )?(?:versions?|releases?)\b", ""),
        (rf"\bbetween +{_V} +and +{_V}", r"\1 - \2"),
        (rf"(?:\bfrom +)?(?<![\w.+*-]){_V} +(?:to|through|thru) +{_V}", r"\1 - \2"),
        (rf"(?:\bfrom +)?(?<![\w.+*-]){_V}(?:\+| +onwards?| +(?:and|or) +(?:later|above|newer|higher|up))", r">=\1"),
        (rf"(?<![\w.+*-]){_V} +(?:and|or) +(?:earlier|below|older|lower|prior)", r"<=\1"),
        (rf"\b(?:from|since|starting (?:from|with|at)) +{_V}", r">=\1"),
        (rf"\b(?:after|above|(?:newer|later|higher) than) +{_V}", r">\1"),
        (rf"\b(?:up to(?: and including)?|through) +{_V}", r"<=\1"),
        (rf"\b(?:before|below|prior to|(?:older|earlier|lower) than) +{_V}", r"<\1"),
        (r",? +(?:and|but)", ","),
        (r",? +or", " ||"),
    )
]
COMPARE: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
    "=": operator.eq,
    "!=": operator.ne,
}


@functools.lru_cache(20_000)
def rank(version: str, scheme: str) -> Any:
    """A value that sorts as the version does, or None. Semantic versions may have any number of parts."""
    from univers import versions as univers  # slow to load, and most commands compare no version

    version = version.strip().removeprefix("v").removeprefix("V")
    if len(version) > LONGEST_VERSION or not version[:1].isdigit() or WILDCARD.fullmatch(version):
        return None
    try:
        if scheme in NATIVE:
            return getattr(univers, NATIVE[scheme])(version)
        if not (found := DOTTED.fullmatch(version)):
            return None
        parts = [int(part) for part in found[1].split(".")]
        while parts and not parts[-1]:
            parts.pop()
        return tuple(parts), univers.SemverVersion("0.0.0" + (found[2] or ""))
    except Exception:  # each of univers's schemes has errors of its own
        return None


def oldest_first(version: str) -> tuple[Any, ...]:
    """A key for sorting. Those that have no order come last."""
    order = rank(version, "")
    return order is None, order or (), version


class Interval(NamedTuple):
    """Comparisons that all hold. With no `scheme`, the version's own ecosystem orders it."""

    bounds: tuple[tuple[str, str], ...]
    scheme: str = ""

    def holds(self, version: str, ecosystem: str = "") -> bool | None:
        for scheme in [self.scheme] if self.scheme else [ecosystem, PYPI]:
            own, *others = (rank(text, scheme) for text in (version, *(bound for _, bound in self.bounds)))
            if own is not None and all(other is not None for other in others):
                return all(COMPARE[sign](own, other) for (sign, _), other in zip(self.bounds, others, strict=True))
        return True if self.bounds == (("=", version),) else None

    @property
    def is_empty(self) -> bool:
        for (sign, low), (other, high) in itertools.permutations(self.bounds, 2):
            if sign in (">", ">=", "=") and other in ("<", "<=", "="):
                touches = "=" in sign and "=" in other
                if Interval(((">=" if touches else ">", low),)).holds(high) is False:
                    return True
        return False


@dataclass(frozen=True)
class Versions:
    intervals: tuple[Interval, ...]
    # There are more, in a form that cannot be evaluated, such as a range of git commits.
    incomplete: bool = False

    @property
    def is_everything(self) -> bool:
        return any(not interval.bounds for interval in self.intervals)

    def holds(self, version: str, ecosystem: str = "") -> bool | None:
        if self.is_everything:
            return True
        answers = {interval.holds(version, ecosystem) for interval in self.intervals}
        if True in answers:
            return True
        return None if None in answers or self.incomplete else False

    def __str__(self) -> str:
        if self.is_everything:
            return "every version"
        listed = [",".join(sign.lstrip("=") + bound for sign, bound in interval.bounds) for interval in self.intervals]
        if self.incomplete:
            listed.append("versions that cannot be compared")
        return " || ".join(listed)


EVERYTHING = Versions((Interval(()),))


def _next_after(version: str) -> str:
    before, dot, last = version.rpartition(".")
    return f"{before}{dot}{int(last) + 1}"


def _bounds(sign: str, version: str) -> Iterator[tuple[str, str]]:
    if (wildcard := WILDCARD.fullmatch(version)) and sign == "=":
        yield from ((">=", wildcard[1]), ("<", _next_after(wildcard[1])))
        return
    if rank(version, SEMVER) is None and rank(version, PYPI) is None:
        raise ValueError
    if sign in COMPARE:
        yield sign, version
        return
    parts = [int(part) for part in re.split(r"[^\d.]", version)[0].strip(".").split(".")]
    first_not_zero = next((at for at, part in enumerate(parts) if part), len(parts) - 1)
    kept = {"^": first_not_zero + 1, "~": 2, "~=": max(len(parts) - 1, 1)}[sign]
    yield from ((">=", version), ("<", _next_after(".".join(map(str, parts[:kept])))))


def _intervals(text: str) -> list[Interval]:
    if text in ("*", "x", "X"):
        return [Interval(())]
    if ends := re.fullmatch(r"(\S+)\s+-\s+[vV]?(\S+)", text):
        is_partial = re.fullmatch(r"\d+(?:\.\d+)?", ends[2])  # as npm has it, `- 1.4` takes in every 1.4.x
        text = f">={ends[1]}," + (f"<{_next_after(ends[2])}" if is_partial else f"<={ends[2]}")
    if not text or TERM.sub("", text):
        raise ValueError
    terms = [
        (sign.replace("==", "=") or "=", f"{version}.x" if version.isdecimal() and not sign else version)  # `nx@21`
        for sign, version in TERM.findall(text)
    ]
    if all(sign == "=" for sign, _ in terms):  # a list of versions
        return [Interval(tuple(_bounds(*term))) for term in terms]
    return [Interval(tuple(bound for term in terms for bound in _bounds(*term)))]


def _is_hyphenated_range(bound: str) -> bool:
    """Whether it reads like `1.0.16-1.0.18`, a valid pre-release that nobody means as one."""
    return bool(re.fullmatch(r"\d+(?:\.\d+)+-[vV]?\d+\.\d+(?:\.\d+)*", bound))


def in_signs(text: str) -> str:
    """A range in words, such as `from 1.0.16` or `1.2 or later`, as `read_range` takes it."""
    if len(text) <= LONGEST_RANGE:
        for words, signs in IN_WORDS:
            text = words.sub(signs, text)
    return text.strip()


def read_range(text: str) -> Versions:
    """Reads a range as people write it for npm or pip. No text at all is every version."""
    if not (tidy := text.strip().replace("≥", ">=").replace("≤", "<=").replace("–", " - ")):
        return EVERYTHING
    try:
        if len(tidy) > LONGEST_RANGE:
            raise ValueError
        intervals = [interval for part in tidy.split("||") for interval in _intervals(part.strip())]
        if any(_is_hyphenated_range(bound) for interval in intervals for _, bound in interval.bounds):
            raise ValueError
    except ValueError:
        example = "`>=1.0.16,<2`, `1.0.16`, `1.x`, `1.0 - 1.4` or `<1.2 || >=2`"
        raise Invalid(f"{text[:80]!r} is not a range of versions. Write it like {example}.") from None
    if any(interval.is_empty for interval in intervals):
        raise Invalid(f"No version can be in {text[:80]!r}. A comma means both; for either, write `<1.2 || >=2`.")
    return Versions(tuple(intervals))
