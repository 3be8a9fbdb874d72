"""The packages that a shell command installs or runs.

A version that is a range or a tag is kept as one (`^21`, `latest`), so that it never reads as an exact version.
An install that does not name its packages gives a stand-in, by which a search can say what it could not see.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from evidence.formats.components import FROM_A_FILE, PYPI, UNREADABLE, Component, Kind, Use, package_key, stand_in
from evidence.formats.package_managers import CARGO, CONDA, GO, NPM, PROGRAMS, Action, Ecosystem
from evidence.formats.shell import SHELLS, Step, nested_command, steps_of

LONGEST_COMMAND = 1_000_000
DEEPEST_SHELL = 3
MOST_ARGUMENTS = 500
LONGEST_SPEC = 250
LONGEST_ADDRESS = 2000
MANAGER = rf"\b(?:m?pip[\d.]*|{'|'.join(PROGRAMS)})\b"
# Far cheaper than parsing. PowerShell can be given its command in base64.
WORTH_PARSING = re.compile(rf"{MANAGER}|pwsh|[Pp]ower[Ss]hell")
INSTALL_IN_TEXT = re.compile(rf"{MANAGER}[\"', ]+(?:install|i|add|get|require|dlx)[\"', ]|\b(?:npx|uvx|bunx) ")
# Words after which, further on, a command may stand.
WRAPPERS = re.compile(
    r"\w+=.*|sudo|env|time|timeout|nohup|nice|exec|command|xargs|corepack|docker|podman|kubectl|py|python[\d.]*"
    r"|doas|cross-env|dotenv|nvm|mise|wsl|claude|codex|gemini|if|then|else|elif|do|while|until|!|\{",
    re.DOTALL,
)
# These show, search or store their words, and run none of them.
PROSE_PROGRAMS = {"echo", "printf", "git", "gh", "glab", "grep", "egrep", "rg", "ag", "sed", "awk", "cat", "jq", "man"}
VERSION = re.compile(r"[\w.:^~<>=*,+ $|@!-]*", re.ASCII)
FILES = (".tgz", ".tar.gz", ".whl", ".zip", ".txt", ".py", ".toml", ".gem", ".deb")
# A file that its registry named: `left-pad/-/left-pad-1.3.0.tgz`, `six-1.16.0-py3-none-any.whl`, `six-1.16.0.tar.gz`.
ARCHIVE = re.compile(
    r"(?:(@[\w.~-]+/)[\w.~-]+/-/)?([a-zA-Z][\w.~-]*?)-v?(\d+\.\d[\w.+-]*?)(?:(?:-\w[\w.]*){3}\.whl|\.t(?:ar\.)?gz|\.zip|\.gem)",
    re.ASCII,
)
CREDENTIALS = re.compile(r"^([^/]*+)//.*@(?=[\w-]++\.[\w.-]++[:/])|//[^/]*@")
# `name @ address`, `name@github:owner/repository` and `address#egg=name`.
NAMED_ADDRESS = re.compile(r"^(?!git@)((?:@[\w.-]+/)?\w[\w.-]*)(?:\[[\w, .-]*\])? *@ *[\w+]+:|[#&]egg=([\w.-]+)")
REPOSITORY = re.compile(
    r"(?:(?:git\+|git@|git:|github:|gitlab:|https?:)\S*?|\w[\w-]*)[/:]([\w.-]+?)(?:\.git)?(?:[@#]\S*)?"
)


def _program(word: str) -> str:
    return re.sub(r"^-m(?=pip)|(?<=pip)[\d.]+$|\.(?:exe|cmd)$", "", word.rpartition("/")[2])


def _package(ecosystem: Ecosystem, name: str, version: str = "", use: str = Use.USED) -> Component:
    return Component(Kind.PACKAGE, name, version[:100], use, package_key(ecosystem.name, name))


def _version(ecosystem: Ecosystem, given: str, verb: str) -> str:
    given = given.strip()
    if ecosystem.name == PYPI:
        return re.sub(r"^(?:===?|@) *", "", given)
    if ecosystem is CARGO and verb == "add" and given[:1].isdigit():
        return f"^{given}"  # a requirement, which later versions meet
    given = given.lstrip("=")
    is_prefix = ecosystem in (NPM, GO, CARGO, CONDA) and re.fullmatch(r"v?\d+(?:\.\d+)?", given)
    return f"{given}.x" if is_prefix else given


def _starter(spec: str) -> str:
    """The package behind a project template: `npm create vite` runs create-vite."""
    if scoped := re.fullmatch(r"(@[^/@]+)(?:/([^@]+))?(@.*)?", spec):
        return f"{scoped[1]}/create{'-' + scoped[2] if scoped[2] else ''}{scoped[3] or ''}"
    return f"create-{spec}"


def _at_address(ecosystem: Ecosystem, spec: str) -> Iterator[Component]:
    """The package in an archive or a repository. The rest of an address can hold a secret, and is not kept."""
    spec = CREDENTIALS.sub(r"\1//", spec)
    steps = unquote(re.split(r"[?#]", spec)[0]).split("/")
    archive = next(filter(None, (ARCHIVE.fullmatch("/".join(steps[-n:])[:LONGEST_SPEC]) for n in (4, 1))), None)
    if named := NAMED_ADDRESS.search(spec):
        yield _package(ecosystem, named[1] or named[2], archive[3] if archive else "")
    elif archive:
        yield _package(ecosystem, (archive[1] or "") + archive[2], archive[3])
    else:
        if len(spec) < LONGEST_SPEC and not spec.endswith(FILES) and (repository := REPOSITORY.fullmatch(spec)):
            yield _package(ecosystem, repository[1], use=Use.GUESSED)
        yield stand_in(ecosystem.name, UNREADABLE)


class Call:
    """One call of a package manager, taken apart."""

    # Not a dataclass, whose import would slow a session's first hook.
    def __init__(self) -> None:
        self.verb = ""
        self.specs: list[str] = []
        self.options: dict[str, str] = {}


def _read_call(program: str, arguments: Iterable[str]) -> Call | None:
    """None if its verb installs nothing."""
    ecosystem, verbs = PROGRAMS[program]
    call = Call()
    words = iter(arguments)
    may_be_value = False
    for word in words:
        action = verbs.get(call.verb)
        follows_option, may_be_value = may_be_value, False
        if word.startswith(("-", "+")):
            option, equals, value = word.partition("=")
            if not equals and ecosystem.takes_value(option) and (program, option) != ("pnpm", "-w"):
                value = next(words, "")
            may_be_value = word.startswith("--") and not value
            call.options[option] = value
            if option in ecosystem.naming:
                call.specs.extend(re.split(r",(?=[a-zA-Z])", value))
        elif action is None:
            known = f"{call.verb} {word}".strip()
            if known in verbs or any(name.startswith(f"{known} ") for name in verbs):
                call.verb = known
            elif (program, word) == ("yarn", "workspace"):
                next(words, "")
            # It may be the value of an option that is not known, or as in `dotnet add app.csproj package`.
            elif word == "run" or not (follows_option or word.endswith("proj")):
                return None
        elif action == Action.INSTALLS:
            call.specs.append(word)
        else:  # what follows belongs to the program that is run
            is_named = not call.options.keys().isdisjoint(set(ecosystem.naming) - {"--with"})
            is_own_script = program == "deno" and call.verb != "x" and ":" not in word
            if action in (Action.RUNS, Action.STARTS) and not (is_named or is_own_script):
                call.specs.append(_starter(word) if action == Action.STARTS else word)
            break
    if program == "yarn" and not call.verb and call.options.keys().isdisjoint(("-v", "--version", "--help")):
        call.verb = "install"
    return call if call.verb in verbs else None


def _packages(program: str, call: Call) -> Iterator[Component]:
    ecosystem, verbs = PROGRAMS[program]
    installs = verbs[call.verb] in (Action.INSTALLS, Action.SYNCS)
    specs = call.specs or ([call.options["--git"]] if "--git" in call.options else [])
    if (installs and not specs) or not call.options.keys().isdisjoint(ecosystem.listing):
        yield stand_in(ecosystem.name, FROM_A_FILE)
    asked = next((call.options[option] for option in ecosystem.versioning if option in call.options), "")
    for spec in specs:
        if len(spec) < LONGEST_SPEC and not spec.endswith(FILES) and (found := ecosystem.spec.fullmatch(spec)):
            given = found[2] or asked
            yield _package(
                ecosystem, found[1], _version(ecosystem, given, call.verb) if VERSION.fullmatch(given) else ""
            )
        elif spec.endswith(FILES[:4]) or not (spec.startswith((".", "/", "~")) or spec.endswith((".go", ".py"))):
            yield from _at_address(ecosystem, spec[:LONGEST_ADDRESS])
        elif installs:  # a folder, with what its files list
            yield stand_in(ecosystem.name, FROM_A_FILE)


def _guessed(text: str, depth: int) -> Iterator[Component]:
    """The packages in text that may be mere prose."""
    return (package._replace(use=Use.GUESSED) for package in package_components(text, depth + 1))


def _in_arguments(step: Step, depth: int) -> Iterator[Component]:
    """An install among the arguments of a program that is not known to run them, such as `python -c` or `tmux`."""
    if step.program.startswith("$") and step.arguments[:1] in (["install"], ["i"], ["add"]):
        yield stand_in("", UNREADABLE)
    elif step.program not in PROSE_PROGRAMS and (found := INSTALL_IN_TEXT.search(line := step.line)):
        yield from _guessed(re.sub(r"[\"',\]]", " ", line[found.start() :]), depth)


def _step_packages(step: Step, depth: int) -> Iterator[Component]:
    """Behind a wrapper such as `conda run -n ml`, whose options are not known, any word may be the program."""
    if nested := nested_command(step):  # deeper than the parser went
        yield from package_components(nested, depth + 1)
        return
    words = step.words
    for position, word in enumerate(words[:MOST_ARGUMENTS]):
        program = _program(word)
        if program in PROGRAMS:
            following = (words[at] for at in range(position + 1, min(position + MOST_ARGUMENTS, len(words))))
            if call := _read_call(program, following):
                yield from _packages(program, call)
                if len(words) > position + MOST_ARGUMENTS:
                    yield stand_in(PROGRAMS[program][0].name, UNREADABLE)
            if words[position + 1 : position + 2] != ["run"] or PROGRAMS[program][0].name not in (PYPI, CONDA.name):
                return
        elif program in SHELLS:
            yield from package_components(nested_command(Step(program, words[position + 1 :])), depth + 1)
            return
        elif position == 0 and not (WRAPPERS.fullmatch(word) or WRAPPERS.fullmatch(program)):
            break
    yield from _in_arguments(step, depth)


def package_components(command: str, depth: int = 0) -> Iterator[Component]:
    """The packages that the command names. Those in a here-document, which may be mere prose, are only guessed."""
    if not WORTH_PARSING.search(command):
        return
    if depth > DEEPEST_SHELL or len(command) > LONGEST_COMMAND:
        yield stand_in("", UNREADABLE)
    if depth > DEEPEST_SHELL:
        return
    steps = steps_of(command[:LONGEST_COMMAND])
    # The parser gives the steps of a nested command too, down to its own limit.
    plain = [step for step in steps if not step.is_unwrapped]
    yield from itertools.chain.from_iterable(_step_packages(step, depth) for step in plain)
    for step in steps:
        if step.document and step.document != nested_command(step):
            yield from _guessed(step.document, depth)
