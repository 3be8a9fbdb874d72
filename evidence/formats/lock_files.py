"""The packages that a change adds to lock files.

A diff holds only pieces of a file, which no parser of the whole format takes. So each format is read line by line,
once as the pieces were and once as they are, and the difference is what was added.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from evidence.formats.changes import Change, File, Line, is_lock_file
from evidence.formats.components import PYPI, UNREAD_LOCK_FILE, Component, Kind, Use, package_key, stand_in

LONGEST_LINE = 400
MOST_PACKAGES = 20_000
NPM_NAME = r"(?P<name>(?:@[\w.~-]++/)?[\w.~-]++)"
VERSION = r"v?(?P<version>\d[\w.+!-]*+)"


class Format(NamedTuple):
    """Each pattern gives a `name`, a `version` or both. A version belongs to the name before it."""

    ecosystem: str
    patterns: tuple[re.Pattern[str], ...]


def _format(ecosystem: str, *patterns: str) -> Format:
    return Format(ecosystem, tuple(re.compile(pattern, re.ASCII) for pattern in patterns))


TOML = (r'name = "(?P<name>[\w.-]+)"', rf'version = "{VERSION}"')
NPM = _format(
    "npm",
    # The project's own entries have a version, and a path or nothing for a name.
    r'\{|\s+"(?![^"]*node_modules/)(?:[^@"][^"]*/[^"]*)?": \{(?P<name>)',
    rf'\s+"(?:[^"]*node_modules/)?{NPM_NAME}": \{{',
    rf'\s+"name": "(?P<alias>){NPM_NAME}"',
    rf'\s+"version": "(?:npm:{NPM_NAME}@)?{VERSION}"',
)
FORMATS = {
    "package-lock.json": NPM,
    "npm-shrinkwrap.json": NPM,
    "yarn.lock": _format(
        "npm", rf'"?(?:@?[^@"]+@npm:(?=@?[^@"]+@))?{NPM_NAME}@', r"(?P<name>)__metadata", rf'  version:? "?{VERSION}'
    ),
    "pnpm-lock.yaml": _format("npm", rf"  ['\"]?/?{NPM_NAME}[@/](?P<version>\d+\.\d+\.\d[a-zA-Z\d.+-]*)"),
    "bun.lock": _format("npm", rf'\s+"[^"]+": \["{NPM_NAME}@{VERSION}"'),
    **dict.fromkeys(("uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml"), _format(PYPI, *TOML)),
    "pipfile.lock": _format(PYPI, r'\s+"(?P<name>[\w.-]+)": \{', rf'\s+"version": "=={VERSION}"'),
    **dict.fromkeys(
        ("requirements*.txt", "requirements*.lock", "constraints*.txt"),
        _format(PYPI, rf"(?P<name>\w[\w.-]*+)(?:\[[^]]*\])? *===? *{VERSION}(?!\*)"),
    ),
    "cargo.lock": _format("crates.io", *TOML),
    **dict.fromkeys(("go.sum", "go.work.sum"), _format("go", r"(?P<name>[\w./~-]+) (?P<version>v[\w.+-]+) ")),
    "gemfile.lock": _format("rubygems", r"    (?P<name>[\w.-]+) \((?P<version>\d[\w.]*)"),
    "composer.lock": _format("packagist", r'\s+"name": "(?P<name>[\w.-]+/[\w.-]+)"', rf'\s+"version": "{VERSION}"'),
    "packages.lock.json": _format("nuget", r'\s+"(?P<name>[\w.-]+)": \{', rf'\s+"resolved": "{VERSION}"'),
    "*gradle.lockfile": _format("maven", r"(?P<name>[\w.-]+:[\w.-]+):(?P<version>[\w.+-]+)="),
    "mix.lock": _format("hex", rf'\s+"\w+": \{{:hex, :"?(?P<name>\w+)"?, "{VERSION}"'),
    "pubspec.lock": _format("pub", r'  (?:    name: "?)?(?P<name>\w+)"?:?$', rf'    version: "{VERSION}"'),
}


def _entries(form: Format, lines: Iterable[Line]) -> Iterator[tuple[str | None, str]]:
    """Names and versions. The name is None where a piece begins after it, and empty for the project itself."""
    name: str | None = None
    for line in lines:
        text = line.text[:LONGEST_LINE].rstrip()
        if not (found := next(filter(None, (pattern.match(text) for pattern in form.patterns)), None)):
            continue
        parts = found.groupdict()
        if "alias" in parts:  # the true name of an entry, unless that is the project's own
            name = name if name == "" else parts["name"]
        elif not parts.get("version"):
            name = parts["name"] or ""
        else:
            yield parts.get("name") or name, parts["version"]
            name = ""


def _side(form: Format, file: File, mark: str) -> set[tuple[str | None, str]]:
    """What the pieces hold before the change (`-`) or after it (`+`)."""
    found: set[tuple[str | None, str]] = set()
    for hunk in file.hunks:
        found.update(_entries(form, (line for line in hunk.lines() if line.mark in (" ", mark))))
    return found


def _added_to(file: File) -> Iterator[Component]:
    name = posixpath.basename(file.path).lower()
    form = next((form for pattern, form in FORMATS.items() if fnmatchcase(name, pattern)), None)
    if not form:
        if is_lock_file(name) and (file.added or file.cut):
            yield stand_in("", UNREAD_LOCK_FILE)
        return
    added = _side(form, file, "+") - _side(form, file, "-")
    is_minified = any(line.text.startswith(('{"', '[{"')) for line in file.added_lines())
    if file.cut or is_minified or any(package is None for package, _ in added):
        yield stand_in(form.ecosystem, UNREAD_LOCK_FILE)
    for package, version in sorted((package, version) for package, version in added if package):
        yield Component(Kind.PACKAGE, package, version, Use.LOCKED, package_key(form.ecosystem, package))


def locked_packages(change: Change) -> list[Component]:
    """What the change adds, with a stand-in wherever a lock file could not be read in full."""
    found = list(dict.fromkeys(package for file in change.files if file.mode for package in _added_to(file)))
    if change.cut or len(found) > MOST_PACKAGES:
        return [*found[:MOST_PACKAGES], stand_in("", UNREAD_LOCK_FILE)]
    return found
