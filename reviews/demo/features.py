"""Reading features.toml, with the words of one row of things.toml filled in."""

import tomllib
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from evidence.formats.values import Json

FEATURES = tomllib.loads(Path(__file__).with_name("features.toml").read_text())
THINGS = tomllib.loads(Path(__file__).with_name("things.toml").read_text())

Words = dict[str, str]


class Edit(msgspec.Struct, forbid_unknown_fields=True):
    """`new` replaces `old`, or follows `after`. With neither, it ends the file or is a new one."""

    path: str
    new: str
    old: str = ""
    after: str = ""


class Slip(msgspec.Struct, forbid_unknown_fields=True):
    """The agent may first write `wrong` for `right`, and then the step's test fails with `error`."""

    right: str
    wrong: str
    error: str


class Step(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    # The person says one of these.
    prompts: list[str]
    search: str
    edits: list[Edit]
    reply: str
    test: str = ""
    slip: Slip | None = None
    # Commands with their output, before the edits and after the tests.
    commands: list[tuple[str, str]] = []
    afterwards: list[tuple[str, str]] = []


class Feature(msgspec.Struct, forbid_unknown_fields=True):
    ticket: str
    steps: list[Step]
    # It stays on its branch.
    is_abandoned: bool = False


def things_in(repository: str) -> list[Words]:
    things = []
    for row in THINGS["rows"][repository]:
        words = dict(zip(THINGS["columns"], row, strict=True))
        spelled = {"Noun": words["noun"].title(), "Plural": words["plural"].title(), "AMOUNT": words["amount"].upper()}
        things.append(words | spelled | {"package": repository, "extra_words": words["extra"].replace("_", " ")})
    return things


def _filled(value: Any, words: Words) -> Any:
    if isinstance(value, dict):
        return {_filled(key, words): _filled(member, words) for key, member in value.items()}
    if isinstance(value, list):
        return [_filled(item, words) for item in value]
    return Template(value).substitute(words) if isinstance(value, str) else value


def starting_files(repository: str) -> dict[str, str]:
    files: dict[str, str] = {}
    for words in things_in(repository):
        files |= _filled(FEATURES["starting_files"], words)
    return files


def feature_of(outline: Json, words: Words, number: int) -> Feature:
    """`number` is for the names of its migrations."""
    return msgspec.convert(_filled(outline, words | {"number": f"{number:04}"}), Feature)
