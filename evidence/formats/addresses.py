"""Digests, repositories, people and cited places, each in one spelling."""

import re
from urllib.parse import unquote

from evidence.formats.components import fold

HEX_LENGTHS = {  # in the order in which a subject takes its name from them
    "gitCommit": (40, 64),
    "sha1": (40,),
    "sha256": (64,),
    "sha384": (96,),
    "sha512": (128,),
    "sha512_256": (64,),
    "sha3_256": (64,),
    "sha3_512": (128,),
    "gitTree": (40, 64),
    "gitTag": (40, 64),
    "dirHash": (64,),
}
COMMIT_ALGORITHMS = ("gitCommit", "sha1")
HEX = re.compile("[0-9a-f]+")
SCHEME_AND_USER = re.compile(r"^(?:[a-z][a-z0-9+.-]*://)?(?:[^/]*@)?")
AFTER_REPOSITORY = re.compile(r"(?:/-)?/(?:commits?|tree)/[0-9a-f]{7,64}\b.*|[@#?].*", re.DOTALL)


def read_digest(value: str) -> str:
    return value.strip().lower().removeprefix("sha256:")


def is_digest(value: str, algorithm: str = "") -> bool:
    lengths = HEX_LENGTHS.get(algorithm, ()) if algorithm else (40, 64, 96, 128)
    return len(value) in lengths and bool(HEX.fullmatch(value))


def algorithm_by_length(digest: str) -> str:
    """The likeliest algorithm of a digest that comes with none."""
    return "gitCommit" if len(digest) == 40 else f"sha{len(digest) * 4}"


def repository_name(address: str) -> str:
    """`github.com/org/repo`, from a clone address, a commit's page or GitHub's package URL."""
    address = re.sub("^pkg:github/", "github.com/", address.strip().lower())
    name = AFTER_REPOSITORY.sub("", SCHEME_AND_USER.sub("", address))
    name = re.sub(r"^([^/:]+):(?:\d+/)?", r"\1/", name)
    return name.rstrip("/").removesuffix(".git")


def portal_parts(address: str) -> tuple[str, str]:
    """A portal's address, and the workspace that it names, if any. People paste a workspace's address, or the API's."""
    parts = re.fullmatch(r"(.*?)(?:/w/([-\w]+))?(?:/api/v1)?/{0,9}", address.strip(), re.DOTALL)
    assert parts
    return parts[1].lower(), parts[2] or ""


def place(address: str) -> list[str]:
    """The steps of a cited URI's path, or of a file's."""
    path = unquote(address.partition("://")[2].partition("?")[0]) or address
    return [step for step in path.replace("\\", "/").split("/") if step not in ("", ".")]


def same_place(cited: str, path: str) -> bool:
    """Whether a file's path ends as a cited URI does. A registry may mirror the cited one from another root."""
    steps = list(zip(reversed(place(cited)), reversed(place(path)), strict=False))
    return bool(steps) and all(one == other for one, other in steps)


SEPARATORS = re.compile(r"[\s<>(),;\"]+")


def spellings(person: str) -> set[str]:
    """The logins and addresses in a field such as `Ada <ADA@example.com>`, `@ada` or `mailto:ada@example.com`."""
    whole = fold(person)
    words = [whole, *whole.split(","), *(word for word in SEPARATORS.split(whole) if "@" in word)]
    return {word.strip().removeprefix("mailto:").removeprefix("@") for word in words} - {""}
