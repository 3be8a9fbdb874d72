"""The packages that a shell command installs or runs.

Only what the command names is found: no lock file, requirements file or dependency of a dependency.
A version that is a range or a tag is kept as one (`^21`, `latest`), so that it never reads as an exact version.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evidence.formats.components import PYPI, Component, Kind, Use, package_key
from evidence.formats.shell import SHELLS, Step, nested_command, steps_of

LONGEST_COMMAND = 1_000_000
DEEPEST_SHELL = 3
MOST_ARGUMENTS = 500
MANAGERS = re.compile(r"\b(?:p?np[mx]|yarn|bunx?|pip[x\d.]*|uvx?|go|cargo)\b")
# Words after which, further on, a command may stand.
WRAPPERS = re.compile(
    r"\w+=.*|sudo|env|time|timeout|nohup|nice|exec|command|xargs|corepack|docker|podman|py|python[\d.]*"
    r"|doas|ssh|cmd|cross-env|dotenv|poetry|pdm|conda|nvm|mise|claude|codex|gemini"
    r"|if|then|else|elif|do|while|until|!|\{",
    re.DOTALL,
)
NPM_SPEC = re.compile(r"(?:[^@]+@npm:)?((?:@[\w.~-]+/)?\w[\w.~-]*)(?:@([\w.^~<>=*|+ $-]*))?", re.ASCII)
PYPI_SPEC = re.compile(r"([a-zA-Z0-9][\w.-]*)(?:\[[\w, .-]*\])? *([<>=!~@][\w.<>=!~*,+ $-]*)?(?:;.*)?", re.ASCII)
GO_SPEC = re.compile(r"(\w[\w-]*\.[\w.-]+(?:/[\w~-][\w.~-]*)+)(?:/\.\.\.)?(?:@([\w.+$-]+))?", re.ASCII)
CRATE_SPEC = re.compile(r"([a-zA-Z][\w-]*)(?:@([\w.^~<>=*,+ $-]+))?", re.ASCII)
VERSION = re.compile(r"[\w.^~<>=*,+ $|@!-]*", re.ASCII)
FILES = (".tgz", ".tar.gz", ".whl", ".zip", ".txt", ".py", ".toml")
LONGEST_SPEC = 250


class Ecosystem(NamedTuple):
    name: str
    spec: re.Pattern[str]
    # Options whose value is the next word, and those among them whose value is a package.
    valued: str
    naming: tuple[str, ...] = ()


NPM = Ecosystem(
    "npm",
    NPM_SPEC,
    "--prefix --registry --workspace -w --filter -F -C --dir --cwd --tag --cache --loglevel --omit --include "
    "--userconfig --call -c --before --reporter --network-timeout --store-dir --install-strategy",
    ("--package", "-p"),
)
PYTHON = Ecosystem(
    PYPI,
    PYPI_SPEC,
    "-r --requirement --requirements -c --constraint --constraints -e --editable -i --index-url --extra-index-url "
    "--index --default-index -f --find-links -t --target --prefix --root --python -p --python-version --platform "
    "--group --extra --optional --package --project --directory --cache-dir --trusted-host --proxy --timeout "
    "--retries --only-binary --no-binary --upgrade-strategy --progress-bar --root-user-action --with-requirements "
    "--with-editable --env-file --script --pip-args --cert --log -C --config-settings --prerelease",
    ("--with", "--from", "--spec"),
)
GO = Ecosystem("go", GO_SPEC, "-C -tags -ldflags -gcflags -mod -modfile -o -p")
CARGO = Ecosystem(
    "crates.io",
    CRATE_SPEC,
    "--version --vers --features -F --git --branch --tag --rev --path --root --bin --target --registry --index "
    "--profile -j --jobs --rename -p --package --manifest-path --target-dir --config --color",
)
# Which words after a verb are packages: all, the first, the first as a project template, or none.
INSTALLS = "installs"
RUNS = "runs"
STARTS = "starts"
OPTIONS_ONLY = "options only"
NPM_VERBS = dict.fromkeys(("install", "i", "in", "add", "update", "up", "upgrade", "global add"), INSTALLS)
NPM_VERBS |= dict.fromkeys(("exec", "x", "dlx"), RUNS) | dict.fromkeys(("create", "init"), STARTS)
PROGRAMS: dict[str, tuple[Ecosystem, dict[str, str]]] = {
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), (NPM, NPM_VERBS)),
    **dict.fromkeys(("npx", "pnpx", "bunx"), (NPM, {"": RUNS})),
    "pip": (PYTHON, {"install": INSTALLS}),
    "pipx": (PYTHON, {"install": INSTALLS, "run": RUNS}),
    "uvx": (PYTHON, {"": RUNS}),
    "uv": (
        PYTHON,
        {"add": INSTALLS, "pip install": INSTALLS, "tool install": INSTALLS, "tool run": RUNS, "run": OPTIONS_ONLY},
    ),
    "go": (GO, {"install": INSTALLS, "get": INSTALLS, "run": RUNS}),
    "cargo": (CARGO, dict.fromkeys(("install", "binstall", "add"), INSTALLS)),
}


def _program(word: str) -> str:
    return re.sub(r"(?<=^pip)[\d.]+$|\.(?:exe|cmd)$", "", word.rpartition("/")[2])


def _version(ecosystem: Ecosystem, given: str, verb: str) -> str:
    given = given.strip()
    if ecosystem is PYTHON:
        return re.sub(r"^(?:===?|@) *", "", given)
    if ecosystem is CARGO and verb == "add" and given[:1].isdigit():
        return f"^{given}"  # a requirement, which later versions meet
    given = given.removeprefix("=")
    return f"{given}.x" if re.fullmatch(r"v?\d+(?:\.\d+)?", given) else given


def _starter(spec: str) -> str:
    """The package behind a project template: `npm create vite` runs create-vite."""
    if scoped := re.fullmatch(r"(@[^/@]+)(?:/([^@]+))?(@.*)?", spec):
        return f"{scoped[1]}/create{'-' + scoped[2] if scoped[2] else ''}{scoped[3] or ''}"
    return f"create-{spec}"


def _packages(program: str, arguments: Iterable[str]) -> Iterator[Component]:
    """The packages that one call of a package manager names."""
    ecosystem, verbs = PROGRAMS[program]
    verb = ""
    specs = []
    options = {}
    words = iter(arguments)
    for word in words:
        action = verbs.get(verb)
        if word.startswith(("-", "+")):
            option, equals, value = word.partition("=")
            is_switch = option == "-w" and program == "pnpm"
            if not equals and not is_switch and (option in ecosystem.valued.split() or option in ecosystem.naming):
                value = next(words, "")
            options[option] = value
            if option in ecosystem.naming:
                specs.extend(re.split(r",(?=[a-zA-Z])", value))
        elif action is None:
            if (known := f"{verb} {word}".strip()) in verbs or any(name.startswith(f"{known} ") for name in verbs):
                verb = known
            elif program == "yarn" and word == "workspace":
                next(words, "")
            else:
                return
        elif action == INSTALLS:
            specs.append(word)
        else:  # what follows belongs to the program that is run
            if action != OPTIONS_ONLY and options.keys().isdisjoint(set(ecosystem.naming) - {"--with"}):
                specs.append(_starter(word) if action == STARTS else word)
            break
    for spec in specs:
        if len(spec) < LONGEST_SPEC and not spec.endswith(FILES) and (found := ecosystem.spec.fullmatch(spec)):
            given = found[2] or (options.get("--version") or options.get("--vers", "") if ecosystem is CARGO else "")
            version = _version(ecosystem, given, verb) if VERSION.fullmatch(given) else ""
            yield Component(Kind.PACKAGE, found[1], version[:100], key=package_key(ecosystem.name, found[1]))


def _step_packages(step: Step, depth: int) -> Iterator[Component]:
    """Behind a wrapper such as `conda run -n ml`, whose options are not known, any word may be the program."""
    words = step.words
    for position, word in enumerate(words):
        program = _program(word)
        following = (words[at] for at in range(position + 1, min(position + MOST_ARGUMENTS, len(words))))
        if program in PROGRAMS:
            yield from _packages(program, following)
            if program != "uv" or words[position + 1 : position + 2] != ["run"]:
                return
        elif program in SHELLS:
            if not nested_command(step):  # or the parser has given its steps already
                for script in following:
                    yield from package_components(script, depth + 1)
            return
        elif position == 0 and not (WRAPPERS.fullmatch(word) or WRAPPERS.fullmatch(program)):
            return


def package_components(command: str, depth: int = 0) -> Iterator[Component]:
    """The packages that the command names. Those in a here-document, which may be mere prose, are only guessed."""
    if not MANAGERS.search(command) or depth > DEEPEST_SHELL:
        return
    steps = steps_of(command[:LONGEST_COMMAND])
    for step in steps:
        yield from _step_packages(step, depth)
    for step in steps:
        if step.document and step.document != nested_command(step):
            for package in package_components(step.document, depth + 1):
                yield package._replace(use=Use.GUESSED)
