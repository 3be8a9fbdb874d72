"""From a package to the names under which logs know it. A log names an MCP server by a label of the user's choosing."""

import re

from evidence.formats.components import Kind, package_key, package_parts

LABELLED_KINDS = (Kind.MCP_SERVER, Kind.HARNESS, Kind.AGENT)
FILLER = {"mcp", "server", "cli", "integration"}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def stem(name: str) -> str:
    """`postmark` for `postmark-mcp`, `mcp_server_postmark` and `Postmark`."""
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


def names_itself(package: str, kind: str, label: str) -> bool:
    """A server labelled `postmark-mcp` is that package. One labelled `postmark` is hardly the library of that name."""
    name = package_parts(package)[1]
    return label == name and (kind != Kind.MCP_SERVER or "mcp" in name)


def is_same_package(wanted: str, key: str) -> bool:
    """An ecosystem that either side leaves out matches any. A Go module holds the packages below it."""
    (wanted_ecosystem, wanted_name, _), (ecosystem, name, _) = package_parts(wanted), package_parts(key)
    if wanted_ecosystem and ecosystem and wanted_ecosystem != ecosystem:
        return False
    ecosystem = ecosystem or wanted_ecosystem
    wanted_name, name = (package_parts(package_key(ecosystem, text))[1] for text in (wanted_name, name))
    return name == wanted_name or (ecosystem == "go" and name.startswith(f"{wanted_name}/"))
