"""The things that an agent is made of, and the one spelling under which each is indexed."""

import contextlib
import functools
import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evidence.formats.values import mapping, mappings, normalized, text

MCP_SPELLINGS = re.compile(r"mcp__(.+?)(?:__(.*))?|mcp:([^/]+)/(.*)", re.IGNORECASE | re.DOTALL)
# `us.anthropic.claude-opus-4` and `openai:gpt-5` name a provider, `[1m]` a context size, and `-v1:0` is Bedrock's.
MODEL_TRIMMINGS = re.compile(
    r"^(?:(?:azure|bedrock|groq|ollama):)?(?:(?:us|us-gov|eu|apac|au|jp|global)\.)?"
    r"(?:(?:anthropic|openai|google|meta|mistral|amazon|cohere|deepseek|xai)[.:])?|(?:-v\d+:\d+)?(?:\[\d+[km]\])?$"
)
# A Claude model's revision on Bedrock and Vertex, and the date of any model's snapshot.
CLAUDE_REVISION = re.compile(r"-v\d+(?=@|$)")
MODEL_DATE = re.compile(r"[-@](20\d\d)-?(\d\d)-?(\d\d)$|[-@]latest$")
PYPI = "pypi"
# The "ecosystem" of a server that is reached by address. Its host stands for the package.
REMOTE = "remote"
ECOSYSTEM_NAMES = {
    "pip": PYPI, "python": PYPI, "cargo": "crates.io", "golang": "go", "gem": "rubygems", "composer": "packagist",
}  # fmt: skip
# These stand for packages that were installed and not named.
FROM_A_FILE = "[listed in a file]"
UNREADABLE = "[not readable]"
UNREAD_LOCK_FILE = "[unread lock file]"
STAND_INS = (FROM_A_FILE, UNREADABLE, UNREAD_LOCK_FILE)


class Kind(StrEnum):
    TOOL = "tool"
    MCP_SERVER = "mcp_server"
    MODEL = "model"
    HARNESS = "harness"
    AGENT = "agent"
    PACKAGE = "package"
    SKILL = "skill"
    PLUGIN = "plugin"
    CONTEXT = "context"


class Use(StrEnum):
    USED = "used"
    CONNECTED = "connected"  # an MCP server that was there to be called
    GUESSED = "guessed"  # the log does not state the name, or not without doubt
    LOCKED = "locked"  # a package that a change adds to a lock file


class Component(NamedTuple):
    """A harness, model, tool or the like.

    `name` is as its source spells it. `key` is given only where the name alone does not tell it.
    """

    kind: str
    name: str
    version: str = ""
    use: str = Use.USED
    key: str = ""


def fold(name: str) -> str:
    return normalized("NFC", name.strip().casefold())


@functools.lru_cache(4096)
def mcp_parts(tool: str) -> tuple[str, str] | None:
    """The server and the tool's own name, if the name spells them."""
    if found := MCP_SPELLINGS.fullmatch(tool.strip()):
        return found[1] or found[3], found[2] or found[4] or ""
    return None


def key_of(kind: str, name: str) -> str:
    """The key that all spellings of one component share. Names that are merely alike do not share one."""
    if kind == Kind.TOOL and (parts := mcp_parts(name)):
        return fold("mcp:{}/{}".format(*parts))
    if kind == Kind.MODEL:
        return MODEL_TRIMMINGS.sub("", fold(name.rpartition("/")[2]))
    return fold(name)


@functools.lru_cache(4096)
def plain(name: str) -> str:
    """A server's or an MCP tool's name, as it is in every harness's spelling. Each turns other signs into `_`."""
    return re.sub(r"[\W_]+", "_", fold(name)).strip("_") or fold(name)


def model_parts(key: str) -> tuple[str, str]:
    """A model's name as its maker and every cloud share it, and the date of its snapshot, if it names one."""
    if key.startswith("claude"):
        key = CLAUDE_REVISION.sub("", key).replace(".", "-")
    dated = MODEL_DATE.search(key)
    return (key[: dated.start()], "".join(dated.groups(""))) if dated else (key, "")


def ecosystem_name(name: str) -> str:
    """The ecosystem as OSV names it, in lower case and without a release: `Debian:12` is `debian`."""
    name = normalized("NFKC", fold(name)).partition(":")[0].strip(". ")
    return ECOSYSTEM_NAMES.get(name, name).replace(" ", "-")


def package_key(ecosystem: str, name: str) -> str:
    """A package's key, such as `npm:nx`. PyPI and crates.io take `a_b` and `a-b` for one name; npm does not."""
    ecosystem = ecosystem_name(ecosystem)
    name = fold(name).replace(" ", "-")
    if ecosystem in (PYPI, "crates.io"):
        name = re.sub(r"[-_.]+", "-", name)
    return f"{ecosystem}:{name}"


def package_parts(key: str) -> tuple[str, str, str]:
    """A package component's ecosystem, its name, and the label of the server that it ran as, if it did."""
    package, _, label = key.partition(" ")
    ecosystem, colon, name = package.partition(":")
    return (ecosystem, name, label) if colon else ("", package, label)


def stand_in(ecosystem: str, name: str) -> Component:
    """One of `STAND_INS` as a package. Its ecosystem is empty if even that is not known."""
    return Component(Kind.PACKAGE, name, use=Use.GUESSED, key=package_key(ecosystem, name))


def configured_server(
    name: str, package: str = "", ecosystem: str = "", version: str = "", url: str = ""
) -> Iterator[Component]:
    """An MCP server as the harness's configuration has it. The package's key ties it to the server's label."""
    yield Component(Kind.MCP_SERVER, name, version, Use.CONNECTED)
    if package:
        yield Component(
            Kind.PACKAGE, package, version, Use.CONNECTED, f"{package_key(ecosystem, package)} {fold(name)}"
        )
    with contextlib.suppress(ValueError):
        if host := urlsplit(url).hostname:  # the rest of an address can hold a secret
            yield Component(Kind.PACKAGE, host, "", Use.CONNECTED, f"{package_key(REMOTE, host)} {fold(name)}")


# Equal components are one object, which an import pickles and hashes once.
shared = functools.lru_cache(4096)(Component)


@functools.lru_cache(4096)
def tool_components(name: str, version: str = "", server: str = "", tool: str = "") -> tuple[Component, ...]:
    """A tool and its MCP server. Give `server` and `tool` where the log states them apart from the name."""
    itself = Component(Kind.TOOL, name, version, key=fold(f"mcp:{server}/{tool or name}") if server else "")
    server = server or (mcp_parts(name) or ("",))[0]
    return (itself, shared(Kind.MCP_SERVER, server, version)) if server else (itself,)


def provider_components(provider: Any) -> Iterator[Component]:
    """An APE provider: its harness, agent and models. The oldest generation has lists, and snake_case names."""
    provider = mapping(provider)
    for harness in mappings(provider.get("harness")):
        yield shared(Kind.HARNESS, text(harness.get("name")), text(harness.get("version")))
    for agent in mappings(provider.get("agent")):
        for name in ("name", "id"):
            yield shared(Kind.AGENT, text(agent.get(name)), text(agent.get("version")))
    for model in mappings(provider.get("languageModels") or provider.get("language_models")):
        # Despite its name, inferenceProvider holds the model that was asked for.
        for name in ("resolved", "inferenceProvider", "inference_provider"):
            yield shared(Kind.MODEL, text(model.get(name)))
