"""From a package to the names under which logs know it. A log names an MCP server by a label of the user's choosing."""

import re
from urllib.parse import unquote

from apeportal.workspaces.models import Workspace
from evidence.formats.components import Kind, ecosystem_name, package_key, package_parts
from evidence.impact.models import Label
from evidence.records.models import Component

LABELLED_KINDS = (Kind.MCP_SERVER, Kind.HARNESS, Kind.AGENT)
FILLER = {"mcp", "server", "cli", "integration"}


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
    found = set()
    for kind, key in seen.values_list("kind", "key").distinct():
        if kind != Kind.PACKAGE:
            found.add(stem(key))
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
    return label == name and (kind != Kind.MCP_SERVER or "mcp" in name)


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
