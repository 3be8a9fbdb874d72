"""The MCP servers that a harness is configured with.

Of each server, only the package or the host is kept. Credentials sit in its environment, headers, arguments and URL.
"""

import json
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from evidence.collector.harnesses import HARNESSES
from evidence.collector.launch import Launch, npm_package, npm_package_of
from evidence.formats.components import Use, package_parts
from evidence.formats.packages import package_components
from evidence.formats.values import Json, items, mapping, text

# A range or a tag, such as `^1.2` or `latest`, does not say what ran. For npm, `1.2` is a range too.
EXACT_VERSION = re.compile(r"v?\d+\.\d+\.\d[\w.+-]*")
EXACT_PYPI_VERSION = re.compile(r"\d[\w.+!-]*")
COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[]}])')
IMAGE = re.compile(r"([a-z0-9][a-z0-9._/-]*(?::\d+/[a-z0-9._/-]+)?)(?::([\w.-]+))?(?:@(sha256:[0-9a-f]{64}))?")
# Every other option of `docker run` is taken to have a value, so that no value is mistaken for the image.
DOCKER_SWITCHES = re.compile(r"-[ditqP]+|--(?:rm|init|interactive|tty|detach|privileged|read-only|quiet)|--[\w-]+=.*")
SERVER_OPTIONS = {
    "claude-code": ("--mcp-config",),
    "codex": ("-c", "--config"),
    "copilot-cli": ("--additional-mcp-config",),
}


def _find_program(command: str, project: Path) -> Path | None:
    folders = [project] if "/" in command else map(Path, os.get_exec_path())
    return next((path for folder in folders if (path := folder / command).is_file()), None)


def _python_package_of(program: Path, module: str = "") -> dict[str, str]:
    """The distribution that installed this script or, for an interpreter, the one named like this module."""
    environment = (program if module else program.resolve()).parent.parent
    for info in environment.glob("lib/python*/site-packages/*.dist-info"):
        name, _, version = info.stem.partition("-")
        scripts = info / "entry_points.txt"
        if module:
            found = name.lower() == module.partition(".")[0].lower()
        else:
            found = scripts.exists() and f"\n{program.name}=" in scripts.read_text().replace(" ", "")
        if found:
            return {"package": name.replace("_", "-"), "ecosystem": "pypi", "version": version}
    return {}


def read_settings(path: Path) -> Json | None:
    """None for a file that is there and cannot be read."""
    try:
        content = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        if path.suffix == ".toml":
            import tomllib

            return tomllib.loads(content)
        try:
            return mapping(json.loads(content.strip() or "{}"))
        except ValueError:  # Gemini's and Cursor's settings may have comments and trailing commas
            return mapping(json.loads(LAST_COMMA.sub(r"\1", COMMENT.sub(r"\1", content))))
    except (OSError, ValueError):
        return None


def _files(harness: str, project: Path) -> tuple[Path, Path]:
    return HARNESSES[harness].personal_servers, project / HARNESSES[harness].project_servers


def unreadable_files(harness: str, project: Path) -> list[Path]:
    return [path for path in _files(harness, project) if read_settings(path) is None]


def _server_tables(harness: str, project: Path) -> Iterator[Any]:
    """Each table of servers in the harness's settings. A later one overrides an earlier one."""
    personal, shared = (read_settings(path) or {} for path in _files(harness, project))
    for settings in (personal, shared):
        yield settings.get("mcpServers") or settings.get("mcp_servers")
    yield mapping(mapping(personal.get("projects")).get(str(project))).get("mcpServers")


def _host(url: str) -> dict[str, str]:
    try:
        parts = urlsplit(url)
        return {"url": f"{parts.scheme}://{parts.hostname}"} if parts.hostname else {}
    except ValueError:
        return {}


def _image(arguments: list[str]) -> dict[str, str]:
    """The image among the arguments of `docker run`."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-"):
            found = IMAGE.fullmatch(word)
            return {"package": found[1], "ecosystem": "docker", "version": found[2] or ""} if found else {}
        if not DOCKER_SWITCHES.fullmatch(word):
            next(words, "")
    return {}


def _package(words: list[str], project: Path) -> dict[str, str]:
    """The package that a server's command line runs, if it can be told."""
    if words[0] == "cmd" and len(words) > 2:
        words = words[2:]
    program, *arguments = words
    if Path(program).name in ("docker", "podman"):
        return _image(arguments[1:]) if arguments[:1] == ["run"] else {}
    if fetched := [found for found in package_components(shlex.join(words)) if found.use == Use.USED]:
        package = fetched[-1]
        named = {"package": package.name, "ecosystem": package_parts(package.key)[0], "version": package.version}
        # With no version asked for, npx runs the project's own copy. Its cache is no guide: it may be updating.
        is_local = named["ecosystem"] == "npm" and not package.version
        return named | (npm_package(project / "node_modules" / package.name) if is_local else {})
    if Path(program).name in ("node", "bun"):
        return next(filter(None, (npm_package_of(project / word) for word in arguments if "node_modules" in word)), {})
    path = _find_program(program, project)
    if not path:
        return {}
    module = arguments[1] if len(arguments) > 1 and arguments[0] == "-m" else ""
    return npm_package_of(path) or _python_package_of(path, module)


def _describe(server: Json, project: Path) -> dict[str, str]:
    if url := text(server.get("url") or server.get("httpUrl") or server.get("serverUrl")):
        return _host(url)
    command = text(server.get("command"))
    arguments = [text(word) for word in items(server.get("args"))]
    try:  # Cursor lets a whole command line stand in `command`
        facts = _package([command, *arguments] if arguments else shlex.split(command) or [""], project)
    except (OSError, ValueError):
        return {}
    if facts.get("package") == "mcp-remote":
        facts |= _host(next((word for word in arguments if word.startswith(("https://", "http://"))), ""))
    return facts


def _entry(name: str, server: Json, project: Path) -> dict[str, str]:
    facts = _describe(server, project)
    exact = EXACT_PYPI_VERSION if facts.get("ecosystem") == "pypi" else EXACT_VERSION
    if not exact.fullmatch(facts.get("version", "")):
        facts.pop("version", "")
    return {"name": name} | {fact: value for fact, value in facts.items() if value}


def called_server(context: Json, project: Path) -> dict[str, str]:
    """The server as Gemini CLI describes it with a call."""
    return _entry(text(context.get("server_name")), context, project)


def without_versions(servers: list[dict[str, str]]) -> list[dict[str, str]]:
    return [{fact: value for fact, value in server.items() if fact != "version"} for server in servers]


def _given_table(harness: str, given: str, folder: Path) -> Json | None:
    """The servers in the value of a command-line option. None if it cannot be read."""
    try:
        if harness == "codex":
            import tomllib

            return mapping(tomllib.loads(given)["mcp_servers"]) if given.startswith("mcp_servers") else {}
        is_inline = given.lstrip().startswith("{")
        content = given if is_inline else (folder / given.removeprefix("@")).read_text(encoding="utf-8-sig")
        return mapping(json.loads(content)["mcpServers"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def configured_servers(harness: str, project: Path, launch: Launch | None = None) -> list[dict[str, str]]:
    """The servers of its settings and its command line. Where another may have run, they have no versions."""
    servers: Json = {}
    if not (launch and launch.gives("--strict-mcp-config")):
        for table in _server_tables(harness, project):
            servers |= mapping(table)
    is_certain = not (launch and launch.gives(HARNESSES[harness].other_servers_options))
    given = set()
    for value in launch.values(*SERVER_OPTIONS.get(harness, ())) if launch else []:
        table = _given_table(harness, value, Path.cwd())
        is_certain &= table is not None
        for name, server in (table or {}).items():
            # Codex takes single keys, and the others whole servers.
            servers[name] = (mapping(servers.get(name)) if harness == "codex" else {}) | mapping(server)
            given.add(name)
    described = [
        _entry(name, mapping(server), project) | ({"source": "dynamic"} if name in given else {})
        for name, server in servers.items()
        if mapping(server).get("enabled") is not False
    ]
    return described if is_certain else without_versions(described)
