"""The packages that a shell command installs or runs.

Only what the command names is found: no lock file, requirements file or dependency of a dependency.
A version that is a range or a tag is kept as one (`^21`, `latest`), so that it never reads as an exact version.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from evidence.formats.components import PYPI, Component, Kind, Use, package_key

LONGEST_COMMAND = 1_000_000
DEEPEST_SHELL = 3
MOST_ARGUMENTS = 500
MANAGERS = re.compile(r"\b(?:p?np[mx]|yarn|bunx?|pip[x\d.]*|uvx?|go|cargo)\b")
TOKENS = re.compile(
    r"""(?P<comment>(?<!\S)\#[^\n]*)
      | (?P<redirection>\d?(?:>>?|<<?-?|&>)&?[ \t]*[^\s;&|()]*)
      | (?P<word>(?:"(?:\\.|[^"\\])*+"|'[^']*'|\\.|[^\s;&|()`<>"'\\])++)
      | (?P<end>[;&|()`\n])""",
    re.VERBOSE | re.DOTALL,
)
QUOTED = re.compile(r""""((?:\\.|[^"\\])*)"|'([^']*)'|\\(.)""", re.DOTALL)
HERE_DOCUMENT = re.compile(r"""(?<!<)<<-? ?['"\\]?([a-zA-Z_]\w*)""")
SUBSTITUTION = re.compile(r"\$\(([^()]*)")
SHELLS = ("sh", "bash", "zsh", "dash")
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
INSTALLS, RUNS, STARTS, OPTIONS_ONLY = "installs", "runs", "starts", "options only"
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


def _simple_commands(command: str) -> Iterator[list[str]]:
    words: list[str] = []
    for token in TOKENS.finditer(command.replace("\\\n", " ")):
        if token["word"]:
            words.append(QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or quoted[3] or "", token["word"]))
        elif token["end"]:
            yield words
            words = []
    yield words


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
    """`npm create vite` runs create-vite."""
    if scoped := re.fullmatch(r"(@[^/@]+)(?:/([^@]+))?(@.*)?", spec):
        return f"{scoped[1]}/create{'-' + scoped[2] if scoped[2] else ''}{scoped[3] or ''}"
    return f"create-{spec}"


def _packages(program: str, arguments: Iterable[str]) -> Iterator[Component]:
    ecosystem, verbs = PROGRAMS[program]
    verb, specs, options = "", [], {}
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


def _without_documents(command: str) -> tuple[str, list[str]]:
    """The command's own lines, and the text of each here-document."""
    own, documents, lines = [], [], iter(command.split("\n"))
    for line in lines:
        own.append(line)
        if opening := HERE_DOCUMENT.search(line):
            document = []
            while (inner := next(lines, opening[1])).strip() != opening[1]:
                document.append(inner)
            documents.append("\n".join(document))
    return "\n".join(own), documents


def package_components(command: str, depth: int = 0) -> Iterator[Component]:
    """A line of a here-document may be a script or mere prose, so what it names is only guessed."""
    if not MANAGERS.search(command) or depth > DEEPEST_SHELL:
        return
    own, documents = _without_documents(command[:LONGEST_COMMAND])
    for words in _simple_commands(own):
        for script in SUBSTITUTION.findall("\n".join(words)):  # those between quotes; the rest are split already
            yield from package_components(script, depth + 1)
        for position, word in enumerate(words):
            program = _program(word)
            rest = (words[at] for at in range(position + 1, min(position + MOST_ARGUMENTS, len(words))))
            if program in PROGRAMS:
                yield from _packages(program, rest)
                if program == "uv" and words[position + 1 : position + 2] == ["run"]:
                    continue
                break
            if program in SHELLS:
                for script in rest:
                    yield from package_components(script, depth + 1)
                break
            if position == 0 and not (WRAPPERS.fullmatch(word) or WRAPPERS.fullmatch(program)):
                break
    for document in documents:
        yield from (found._replace(use=Use.GUESSED) for found in package_components(document, depth + 1))
