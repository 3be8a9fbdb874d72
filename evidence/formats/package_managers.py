"""How each package manager is told what to install: its verbs, its options and its way of writing a package."""

import re
from enum import Enum, auto
from typing import NamedTuple

from evidence.formats.components import PYPI

NPM_SPEC = re.compile(r"(?:(?:[^@]+@)?npm:)?((?:@[\w.~-]+/)?\w[\w.~-]*)(?:@([\w.^~<>=*|+ $-]*))?", re.ASCII)
PYPI_SPEC = re.compile(r"([a-zA-Z0-9][\w.-]*)(?:\[[\w, .-]*\])? *([<>=!~@^][\w.<>=!~*,+^ $-]*)?(?:;.*)?", re.ASCII)
GO_SPEC = re.compile(r"(\w[\w-]*\.[\w.-]+(?:/[\w~-][\w.~-]*)+)(?:/\.\.\.)?(?:@([\w.+$-]+))?", re.ASCII)
CRATE_SPEC = re.compile(r"([a-zA-Z][\w-]*)(?:@([\w.^~<>=*,+ $-]+))?", re.ASCII)
COMPOSER_SPEC = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:[:= ]([\w.^~<>=*,|@ $-]+))?", re.ASCII)
# `name`, `name=1.2`, `name:1.2` or `channel::name>=1.2`.
PLAIN_SPEC = re.compile(r"(?:[\w-]+::)?(\w[\w.+-]*)(?:(?:[:@]|(?=[=<>]))([\w.:~<>=*,+$-]+))?", re.ASCII)


class Ecosystem(NamedTuple):
    # As OSV names it.
    name: str
    spec: re.Pattern[str]
    # Options whose value is the next word.
    valued: str
    # Options whose value is a package, its version, or a file that lists packages.
    naming: tuple[str, ...] = ()
    versioning: tuple[str, ...] = ()
    listing: tuple[str, ...] = ()

    def takes_value(self, option: str) -> bool:
        return option in (*self.naming, *self.versioning, *self.listing) or option in self.valued.split()


NPM = Ecosystem(
    "npm",
    NPM_SPEC,
    "--prefix --registry --workspace -w --filter -F -C --dir --cwd --tag --cache --loglevel --omit --include "
    "--userconfig --call -c --before --reporter --network-timeout --store-dir --install-strategy",
    naming=("--package", "-p"),
)
PYTHON = Ecosystem(
    PYPI,
    PYPI_SPEC,
    "-c --constraint --constraints -i --index-url --extra-index-url --index --default-index -f --find-links -t "
    "--target --prefix --root --python -p --python-version --platform --group -G --source --extras -E --extra "
    "--optional --package --project --directory --cache-dir --trusted-host --proxy --timeout --retries --only-binary "
    "--no-binary --upgrade-strategy --progress-bar --root-user-action --env-file --script --pip-args --cert --log -C "
    "--config-settings --prerelease --only --without",
    naming=("--with", "--from", "--spec", "-e", "--editable", "--with-editable"),
    listing=("-r", "--requirement", "--requirements", "--with-requirements"),
)
# Poetry's `--with` names a group of the project's own dependencies.
POETRY = PYTHON._replace(valued=f"{PYTHON.valued} --with", naming=())
GO = Ecosystem("go", GO_SPEC, "-C -tags -ldflags -gcflags -mod -modfile -o -p")
CARGO = Ecosystem(
    "crates.io",
    CRATE_SPEC,
    "--features -F --git --branch --tag --rev --path --root --bin --target --registry --index --profile -j --jobs "
    "--rename -p --package --manifest-path --target-dir --config --color",
    versioning=("--version", "--vers"),
)
GEMS = Ecosystem(
    "rubygems",
    PLAIN_SPEC,
    "-s --source -g --group -i --install-dir -n --bindir -j --jobs --path --git --github --branch --without --retry",
    versioning=("-v", "--version"),
)
COMPOSER = Ecosystem("packagist", COMPOSER_SPEC, "-d --working-dir")
NUGET = Ecosystem("nuget", PLAIN_SPEC, "-s --source -f --framework --tool-path", versioning=("-v", "--version"))
CONDA = Ecosystem("conda", PLAIN_SPEC, "-n --name -p --prefix -c --channel -r --root-prefix", listing=("-f", "--file"))
DEBIAN = Ecosystem("debian", PLAIN_SPEC, "-o --option -t --target-release")
ALPINE = Ecosystem("alpine", PLAIN_SPEC, "-t --virtual -X --repository")
HOMEBREW = Ecosystem("homebrew", PLAIN_SPEC, "")


class Action(Enum):
    """Which words after a verb are packages."""

    # All of them. With none, it installs what the project's files list.
    INSTALLS = auto()
    RUNS = auto()  # the first
    STARTS = auto()  # the first, as a project template
    OPTIONS_ONLY = auto()
    # None: it installs what the project's files list.
    SYNCS = auto()


def _verbs(installs: str = "", runs: str = "", starts: str = "", syncs: str = "") -> dict[str, Action]:
    listed = {Action.INSTALLS: installs, Action.RUNS: runs, Action.STARTS: starts, Action.SYNCS: syncs}
    return {verb: action for action, verbs in listed.items() for verb in verbs.split(", ") if verb}


NPM_VERBS = _verbs(
    "install, i, in, it, install-test, add, a, update, up, upgrade, global add, workspaces foreach add",
    runs="exec, x, dlx",
    starts="create, init",
    syncs="ci, clean-install, audit fix, dedupe",
)
UV_VERBS = _verbs("add, pip install, tool install, tool upgrade", runs="tool run", syncs="sync, pip sync")
PROGRAMS: dict[str, tuple[Ecosystem, dict[str, Action]]] = {
    **dict.fromkeys(("npm", "cnpm", "pnpm", "yarn", "bun"), (NPM, NPM_VERBS)),
    **dict.fromkeys(("npx", "pnpx", "bunx", "nlx"), (NPM, {"": Action.RUNS})),
    "ni": (NPM, {"": Action.INSTALLS}),
    "volta": (NPM, _verbs("install")),
    "deno": (NPM, _verbs("add, install", runs="x, run, serve")),
    "pip": (PYTHON, _verbs("install, download, wheel")),
    "pipx": (PYTHON, _verbs("install, inject, upgrade", runs="run")),
    "uvx": (PYTHON, {"": Action.RUNS}),
    "uv": (PYTHON, UV_VERBS | {"run": Action.OPTIONS_ONLY}),
    **dict.fromkeys(("poetry", "pdm", "rye"), (POETRY, _verbs("add, update, self add", syncs="install, sync"))),
    "pipenv": (PYTHON, _verbs("install, update", syncs="sync")),
    **dict.fromkeys(("conda", "mamba", "micromamba"), (CONDA, _verbs("install, create, update, env create"))),
    "pixi": (CONDA, _verbs("add, global install", syncs="install")),
    "go": (GO, _verbs("install, get", runs="run", syncs="mod download, mod tidy")),
    "cargo": (CARGO, _verbs("install, binstall, add", syncs="fetch, update")),
    "gem": (GEMS, _verbs("install, update")),
    "bundle": (GEMS, _verbs("add, update", syncs="install")),
    "composer": (COMPOSER, _verbs("require, update, global require", syncs="install")),
    "dotnet": (NUGET, _verbs("add package, package add, tool install", syncs="restore")),
    **dict.fromkeys(("apt", "apt-get"), (DEBIAN, _verbs("install"))),
    "apk": (ALPINE, _verbs("add")),
    "brew": (HOMEBREW, _verbs("install, upgrade")),
}
