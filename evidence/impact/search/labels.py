"""From a package to the names under which logs know it. A log names an MCP server by a label of the user's choosing."""

import functools
import re
from collections.abc import Iterator
from urllib.parse import unquote

from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, ecosystem_name, package_key, package_parts, plain
from evidence.impact.models import Label
from evidence.records.models import Component

LABELLED_KINDS = (Kind.MCP_SERVER, Kind.HARNESS, Kind.AGENT, Kind.PLUGIN)
FILLER = {"mcp", "server", "cli", "integration"}
# What Claude Code and Cursor put before a server's own label, in its plain spelling.
CONNECTOR = "claude_ai_"
PLUGIN = "plugin_"
CURSOR_SCOPE = re.compile(r"(?:user|extension|project_\d+)_")
MOST_WORDS = 12


def read_package(name: str) -> str:
    """The key of a package that is written as `npm:nx`, `pkg:npm/nx` or, for any ecosystem, `nx`."""
    if name.lower().startswith("pkg:"):
        name = unquote(name[4:]).replace("/", ":", 1)
    ecosystem, colon, rest = name.partition(":")
    return package_key(ecosystem_name(ecosystem), rest) if colon else package_key("", name)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def stem(name: str) -> str:
    """A name without its filler words: `postmark` for `postmark-mcp`, `mcp_server_postmark` and `Postmark`."""
    words = _words(name)
    return "".join([word for word in words if word not in FILLER] or words)


def own_names(label: str) -> Iterator[tuple[str, bool]]:
    """What a plain label may have been before a harness put its origin in front, each with whether that is a guess.

    In `plugin_mail_tools_postmark`, nothing shows where the plugin's name ends.
    """
    if label.startswith(CONNECTOR):
        yield label.removeprefix(CONNECTOR), False
    elif label.startswith(PLUGIN):
        words = label.split("_")[1:MOST_WORDS]
        for at in range(1, len(words)):
            yield "_".join(words[at:]), len(words) > 2 and words[:at] != words[at:]
    elif scope := CURSOR_SCOPE.match(label):
        words = label[scope.end() :].split("_")[:MOST_WORDS]
        for at in range(len(words) if label.startswith("project") else 1):
            yield "_".join(words[at:]), True


@functools.lru_cache(4096)
def label_stems(label: str) -> frozenset[str]:
    """The stems of a plain label, of the server's own name in it, and of its plugin's."""
    own = [name for name, _ in own_names(label)]
    plugins = [label.removeprefix(PLUGIN).removesuffix(name) for name in own if label.startswith(PLUGIN)]
    return frozenset(map(stem, [label, *own, *plugins]))


def stems(package: str) -> set[str]:
    """The stems of the labels that people are likely to give this package."""
    *owners, name = re.sub(r"/v\d+$", "", package_parts(package)[1]).split("/")
    owner = owners[-1] if owners else ""
    found = {stem(f"{owner} {name}"), stem(package_parts(package)[1])}
    if not FILLER.issuperset(_words(name)):
        found.add(stem(name))
    if "mcp" in _words(name):
        found.add(stem(owner))
    return found - {""}


def familiar_stems(workspace: Workspace) -> set[str]:
    """The stems of all that the workspace has seen. A package with none of them can match nothing."""
    seen = Component.objects.of(workspace).filter(kind__in=[*LABELLED_KINDS, Kind.PACKAGE, Kind.TOOL])
    found: set[str] = set()
    for kind, key in seen.values_list("kind", "key").distinct():
        if kind != Kind.PACKAGE:
            found |= label_stems(plain(key)) | {stem(key.partition("@")[0])}
            continue
        ecosystem, name, _ = package_parts(key)
        if ecosystem == "go":  # an advisory may name any module above the package
            steps = name.split("/")
            found.update(stem("/".join(steps[:end])) for end in range(2, len(steps) + 1))
        else:
            found.add(stem(name))
    confirmed = Label.objects.of(workspace).filter(confirmed=True).values_list("package", flat=True)
    return found | {stem(package_parts(package)[1]) for package in confirmed}


def is_named_after(package: str, kind: str, label: str) -> bool:
    """Whether the label alone proves that it is the package.

    A server labelled `postmark-mcp` is that package. One labelled `postmark` is hardly the library of that name.
    """
    name = package_parts(package)[1]
    if kind == Kind.MCP_SERVER:
        return plain(label) == plain(name) and "mcp" in name and "*" not in name
    return label == name and kind != Kind.PLUGIN


def is_same_package(wanted: str, key: str) -> bool:
    """An ecosystem that either side leaves out matches any. A Go module includes the packages below it."""
    wanted_ecosystem, wanted_name, _ = package_parts(wanted)
    ecosystem, name, _ = package_parts(key)
    if wanted_ecosystem and ecosystem and wanted_ecosystem != ecosystem:
        return False
    # Spell both names by the rules of the one ecosystem that is known.
    ecosystem = ecosystem or wanted_ecosystem
    _, wanted_name, _ = package_parts(package_key(ecosystem, wanted_name))
    _, name, _ = package_parts(package_key(ecosystem, name))
    return name == wanted_name or (ecosystem == "go" and name.startswith(f"{wanted_name}/"))
