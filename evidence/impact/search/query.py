"""What an impact search asks. A question that cannot be understood is refused, never answered with no hits."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self
from urllib.parse import urlencode

from apeportal.core.text import storable
from apeportal.errors import Invalid
from evidence.formats.components import STAND_INS, Kind
from evidence.formats.patterns import matches, on_any_host, read_patterns
from evidence.formats.values import items, moment
from evidence.formats.versions import Versions, in_signs, read_range
from evidence.records.selectors import KIND_LABELS

ANY = "any"
SIGNER = "signer"
ADVISORY = "advisory"
# What can be searched for, each with its label.
SELECTORS = {
    ANY: "Any component",
    **{str(kind): label for kind, label in KIND_LABELS.items()},
    SIGNER: "Signing key",
    ADVISORY: "Advisory",
}
FILTERS = ("versions", "from", "to", "repository")
LONGEST_NAME = 2000
RANGE_WORDS = (
    "all|any|versions?|releases?|between|from|since|starting|after|above|newer|later|higher|up|through|before|below"
    "|prior|older|earlier|lower"
)
RANGE_START = re.compile(
    rf"(?<=\S)(?:\s+(?=v?\d|[\^~]|(?:{RANGE_WORDS}) \D*\d)|@(?=v?[\d^~<>=])|\s*(?=[<>=≥≤]|[!~]=))", re.IGNORECASE
)
ONE_NAME = "Search for one name at a time, with any versions after it, as in `postmark-mcp >=1.0.16`."


def read_time(text: str, *, end_of_day: bool = False) -> datetime:
    """A day or a time. With `end_of_day`, a bare day means its last moment."""
    at = moment(text.strip())
    if not at:
        raise Invalid(f"{text[:40]!r} is not a date. Write it like 2026-09-17, or 2026-09-17T08:30:00Z.")
    return at + timedelta(days=1, microseconds=-1) if end_of_day and len(text.strip()) <= 10 else at


def _repositories(given: Iterable[str]) -> tuple[str, ...]:
    typed = storable(" ".join(given)).replace(",", " ").split()
    return tuple(read_patterns(typed, needs_host=False))


@dataclass(frozen=True)
class Scope:
    """A time window, both ends included, and repositories."""

    since: datetime | None = None
    until: datetime | None = None
    repositories: tuple[str, ...] = ()

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        since = read_time(given["from"]) if given.get("from") else None
        until = read_time(given["to"], end_of_day=True) if given.get("to") else None
        if since and until and until < since:
            raise Invalid("The time window ends before it starts.")
        listed = given.getlist("repository") if hasattr(given, "getlist") else items(given.get("repository"))
        return cls(since, until, _repositories(listed))

    @property
    def patterns(self) -> list[str]:
        return on_any_host(self.repositories)

    def holds(self, first: datetime, last: datetime, repository: str) -> bool | None:
        """Whether work of that period and repository is in it. None if that takes the repository, and there is none."""
        if (self.since and last < self.since) or (self.until and first > self.until):
            return False
        if self.repositories:
            return matches(repository, self.patterns) if repository else None
        return True

    @property
    def parameters(self) -> dict[str, str]:
        """As `read` takes them. A window of whole days is written as days."""
        parameters = {}
        if self.since:
            parameters["from"] = self.since.isoformat().replace("+00:00", "Z").removesuffix("T00:00:00Z")
        if self.until:
            parameters["to"] = re.sub(r"T23:59:59.9+Z", "", self.until.isoformat().replace("+00:00", "Z"))
        if self.repositories:
            parameters["repository"] = ",".join(self.repositories)
        return parameters

    def __str__(self) -> str:
        words = {"from": "from", "to": "to", "repository": "in"}
        return " ".join(f"{words[name]} {value}" for name, value in self.parameters.items())


@dataclass(frozen=True)
class Query:
    selector: str
    name: str
    versions: str = ""
    scope: Scope = Scope()

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> Self:
        """From the API's parameters: one selector, and any of `FILTERS`."""
        query = cls._read(given)
        if query.selector == Kind.PACKAGE and re.search(r"[\s,;]", query.name) and not query.name.endswith(STAND_INS):
            raise Invalid(f"{query.name[:80]!r} is not the name of a package. {ONE_NAME}")
        return query

    @classmethod
    def _read(cls, given: Mapping[str, Any]) -> Self:
        chosen = [selector for selector in SELECTORS if given.get(selector) is not None]
        if len(chosen) != 1 or (hasattr(given, "getlist") and len(given.getlist(chosen[0])) > 1):
            raise Invalid(f"Give exactly one of {', '.join(SELECTORS)}, such as tool=mcp:orders/list_routes.")
        (selector,) = chosen
        name = storable(given[selector]).strip()
        if not 0 < len(name) <= LONGEST_NAME:
            raise Invalid(f"Give a name of 1 to {LONGEST_NAME:,} characters. A * in it stands for anything.")
        versions = (given.get("versions") or "").strip()
        if selector == Kind.PACKAGE and not versions:
            name, versions = split_versions(name)
        if versions and selector in (SIGNER, ADVISORY, Kind.CONTEXT):
            raise Invalid(f"A range of versions does not apply to a search by {SELECTORS[selector].lower()}.")
        read_range(versions)  # refuses one that cannot be read
        return cls(selector, name, versions, Scope.read(given))

    @classmethod
    def stored(cls, parameters: Mapping[str, Any]) -> Self:
        """From `parameters`. It is not checked again in full: an open incident must never become unreadable."""
        query = cls._read({**parameters, "repository": []})
        repositories = tuple(filter(None, parameters.get("repository", "").split(",")))
        return replace(query, scope=replace(query.scope, repositories=repositories))

    @cached_property
    def range(self) -> Versions:
        return read_range(self.versions)

    @property
    def parameters(self) -> dict[str, str]:
        parameters = {self.selector: self.name}
        if self.versions:
            parameters["versions"] = self.versions
        return parameters | self.scope.parameters

    @property
    def encoded(self) -> str:
        return urlencode(self.parameters)

    def __str__(self) -> str:
        return " ".join(filter(None, (SELECTORS[self.selector], self.name, self.versions, str(self.scope))))


def split_versions(text: str) -> tuple[str, str]:
    """`nx@21.5.0`, `requests==2.1`, `postmark >=1.0.16` or `postmark from 1.0.16` as a name and a range."""
    found = RANGE_START.search(text)
    return (text[: found.start()], in_signs(text[found.end() :])) if found else (text, "")
