"""The one shell parser. It splits a command into the programs that it runs, and never takes quoted text for one."""

import base64
import contextlib
import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator

TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | <<-?[ \t]*['"\\]?(?P<heredoc>[A-Za-z_]\w*)['"]?
      | (?P<redirect>[\d&]?>[>|]?&?|<<<|<(?!\())
      | (?P<separator>&&|\|\||\|&?|[;&\n)`]|[$<]?\()
      | (?P<word>(?>[^\s'"\\;&|<>()`$]++|\$(?!\()|\\[^\n]|'[^']*+'?|"(?>[^"\\]++|\\.)*+"?)++)""",
    re.VERBOSE | re.DOTALL,
)
QUOTING = re.compile(r"""'([^']*+)'?|"((?>[^"\\]++|\\.)*+)"?|\\(.)""", re.DOTALL)
SUBSTITUTION = re.compile(r"\$\((?!cat\s*<<)([^()]*+)\)")
FIRST_WORD = re.compile(r"^[ \t]*+(\w++)", re.MULTILINE)
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
WRAPPERS = {
    "!", "{", "builtin", "command", "do", "doas", "elif", "else", "env", "exec", "if", "nice", "nohup", "npx", "rtk",
    "sudo", "then", "time", "timeout", "until", "while", "xargs",
}  # fmt: skip
# These pairs of words wrap a command.
LAUNCHERS = {
    ("uv", "run"), ("poetry", "run"), ("pipenv", "run"), ("pdm", "run"), ("bundle", "exec"), ("pnpm", "exec"),
    ("rtk", "proxy"), ("rtk", "test"),
}  # fmt: skip
WRAPPER_OPTIONS_WITH_VALUE = ("-u", "-g", "-I")
POWERSHELLS = {"pwsh", "powershell"}
SHELLS = {"sh", "bash", "zsh", "dash", "ash", "ksh", "fish", *POWERSHELLS}
# These hand one option's value to a shell.
TAKES_COMMAND = {"su", "runuser", "sg", "script", "flock", "nix-shell"}
COMMAND_OPTION = re.compile(r"-[a-z]{0,4}c|--command|--run")
SHELL_OPTION = re.compile(r"-(?=[a-zA-Z]*c)[a-zA-Z]+|--command")
POWERSHELL_OPTION = re.compile(r"-c(?:om(?:mand)?)?", re.IGNORECASE)
ENCODED_OPTION = re.compile(r"-e(?:c|nc(?:odedcommand)?)?", re.IGNORECASE)
CMD_OPTION = re.compile(r"//?[ck]", re.IGNORECASE)
SSH_OPTION_WITH_VALUE = re.compile(r"-[a-zA-Z]{0,4}[BbcDEeFIiJLlmOoPpRSWw]")
DATABASE_CLIENTS = {"psql", "mysql", "mariadb", "sqlite3", "mongo", "mongosh", "redis-cli", "sqlcmd", "duckdb"}
# How many shells within shells are followed.
DEEPEST = 4
LONGEST_FOLDER = 1000


class Step:
    """One program that a command runs."""

    # Not a dataclass, whose import would slow a session's first hook.
    def __init__(
        self, program: str = "", arguments: list[str] | None = None, *, feeder: "Step | None" = None, folder: str = "."
    ) -> None:
        self.program = program
        self.arguments = arguments or []
        self.assignments: list[str] = []
        # The files that `>` and `<` name, and the text of its here-document.
        self.outputs: list[str] = []
        self.inputs: list[str] = []
        self.document = ""
        # The step whose output it takes, by a pipe or a substitution.
        self.feeder = feeder
        # Where the `cd`s before it have led, from the folder that the command began in.
        self.folder = folder
        # All its words as they were typed, with assignments and wrappers such as `sudo`.
        self.words: list[str] = []
        # It hands a command to another shell, and that command's steps follow it.
        self.is_unwrapped = False

    @property
    def line(self) -> str:
        return " ".join([self.program, *self.arguments])

    @property
    def operands(self) -> list[str]:
        return [argument for argument in self.arguments if not argument.startswith("-")]

    def has_flag(self, letters: str, *names: str) -> bool:
        """Any of the short options, alone or bundled, or of the long ones."""
        return any(
            word.partition("=")[0] in names or (word[:1] == "-" and word[1:].isalpha() and set(word) & set(letters))
            for word in self.arguments
        )

    def without(self, *options: str) -> "Step":
        """With the values of these options left out."""
        pairs = zip(self.arguments, ["", *self.arguments], strict=False)
        return Step(self.program, [word for word, last in pairs if last not in options])

    def upstream(self, limit: int = 8) -> Iterator["Step"]:
        """The steps whose output reaches it, nearest first."""
        if self.feeder and limit:
            yield self.feeder
            yield from self.feeder.upstream(limit - 1)


def _without_quotes(word: str) -> str:
    return QUOTING.sub(lambda quoted: quoted[quoted.lastindex or 0], word)


def _name_program(step: Step) -> None:
    """Drops assignments and wrappers such as `sudo -u root`, which leaves the program and its arguments."""
    words = step.words = step.arguments
    wrapper = ""
    for position, word in enumerate(words):
        name = word.rpartition("/")[2]
        if ASSIGNMENT.match(word):
            step.assignments.append(word)
        elif wrapper == "command" and word in ("-v", "-V"):
            break  # it only asks whether the program is there
        elif name in WRAPPERS or (name, *words[position + 1 : position + 2]) in LAUNCHERS:
            wrapper = name
        elif (wrapper, word) in LAUNCHERS:
            continue
        elif not wrapper or not (word[:1] in "-0123456789" or words[position - 1] in WRAPPER_OPTIONS_WITH_VALUE):
            step.program = "python" if name.startswith("python3") else name.lower().removesuffix(".exe")
            step.arguments = words[position + 1 :]
            return
    step.program = wrapper
    step.arguments = []


def _read_document(command: str, start: int, mark: str) -> tuple[str, int]:
    """The text of the here-document that begins at `start`, and the position after its closing mark."""
    for line in FIRST_WORD.finditer(command, start):
        if line[1] == mark:
            return command[start : line.start()], line.end()
    return command[start:], len(command)


def _follow_folder(folders: list[str], ended: Step, separator: str) -> None:
    """Applies a `cd`. There is a folder for each open bracket, since a `cd` does not outlast its subshell."""
    if ended.arguments[:1] in (["cd"], ["pushd"]) and len(ended.operands) > 1:
        target = ended.operands[1]
        folders[-1] = (target if target[:1] in "~$" else posixpath.join(folders[-1], target))[:LONGEST_FOLDER]
    if separator.endswith("("):
        folders.append(folders[-1])
    elif separator == ")" and len(folders) > 1:
        folders.pop()


def _add_word(step: Step, word: str, redirect: str) -> None:
    if redirect.endswith("&"):  # a descriptor, as in `2>&1`
        return
    if ">" in redirect:
        step.outputs.append(word)
    elif redirect == "<":
        step.inputs.append(word)
    else:
        step.arguments.append(word)


def _split(command: str, depth: int, folder: str) -> list[Step]:
    """The command's steps, each with all its words in `arguments`."""
    step = previous = Step(folder=folder)
    found = [step]
    folders = [folder]
    position = 0
    # The operator before the next word, if that word is a file.
    redirect = ""
    # The steps whose here-documents begin on the next line, each with its closing mark.
    awaited: list[tuple[Step, str]] = []
    while token := TOKEN.search(command, position):
        position = token.end()
        kind = token.lastgroup
        if kind == "word":
            if depth < DEEPEST and token[0][0] != "'":
                for inner in SUBSTITUTION.findall(token[0]):
                    if substituted := _split(inner, depth + 1, step.folder):
                        found += substituted
                        step.feeder = substituted[-1]
            _add_word(step, _without_quotes(token[0]), redirect)
            redirect = ""
        elif kind == "redirect":
            redirect = token[0]
        elif kind == "heredoc":
            awaited.append((step, token["heredoc"]))
        elif kind == "separator":
            if token[0] == "\n":
                for reader, mark in awaited:
                    reader.document, position = _read_document(command, position, mark)
                awaited.clear()
            if token[0] == "\n" and step.feeder and not step.arguments:
                continue  # a pipe may end a line
            _follow_folder(folders, step, token[0])
            previous = step if step.arguments else previous  # as in `(curl … || wget …) | sh`
            ended = step
            step = Step(folder=folders[-1])
            redirect = ""
            found.append(step)
            if token[0] in ("|", "|&"):
                step.feeder = previous
            elif token[0] in ("$(", "<(", "`") or (token[0] == "(" and ended.arguments == ["iex"]):
                ended.feeder = step
    return [step for step in found if step.arguments or step.outputs]


def _after(words: list[str], option: re.Pattern[str]) -> list[str]:
    """The words after the first that is such an option."""
    return next((words[at + 1 :] for at, word in enumerate(words) if option.fullmatch(word)), [])


def _script_of(shell: Step) -> str:
    """What a shell is told to run: by an option, a here-document or here-string, or an `echo` that is piped to it."""
    if shell.program in POWERSHELLS:
        if encoded := _after(shell.arguments, ENCODED_OPTION):
            with contextlib.suppress(ValueError):
                return base64.b64decode(encoded[0]).decode("utf-16-le")
        if words := _after(shell.arguments, POWERSHELL_OPTION):
            return " ".join(words)
    elif operands := Step(arguments=_after(shell.arguments, SHELL_OPTION)).operands:
        return operands[0]
    operands = shell.operands
    if not operands and shell.feeder and shell.feeder.program in ("echo", "printf"):
        return " ".join(word for word in shell.feeder.arguments if word not in ("-e", "-n"))
    return shell.document or (operands[0] if len(operands) == 1 and " " in operands[0] else "")


def _remote_command(ssh: Step) -> str:
    words = iter(ssh.arguments)
    for word in words:
        if SSH_OPTION_WITH_VALUE.fullmatch(word):
            next(words, "")
        elif not word.startswith("-"):  # the host
            break
    remote = list(itertools.dropwhile(lambda word: word.startswith("-"), words))
    return ssh.document if ssh.document and (not remote or remote[0] in SHELLS) else " ".join(remote)


def nested_command(step: Step) -> str:
    """The command that this one hands to another shell."""
    if step.program in SHELLS:
        return _script_of(step)
    if step.program == "eval":
        return " ".join(step.arguments)
    if step.program == "ssh":
        return _remote_command(step)
    if step.program == "cmd":
        return " ".join(_after(step.arguments, CMD_OPTION))
    if step.program in TAKES_COMMAND:
        joined = [word.partition("=")[2] for word in step.arguments if word.startswith("--command=")]
        return next(iter(joined or _after(step.arguments, COMMAND_OPTION)), step.document)
    if step.program in ("docker", "podman", "kubectl") and ("exec" in step.arguments or "run" in step.arguments):
        starts = [at for at, word in enumerate(step.arguments) if word in SHELLS or word in DATABASE_CLIENTS]
        return shlex.join(step.arguments[starts[0] :]) if starts else ""
    return ""


def steps_of(command: str, depth: int = 0, folder: str = ".") -> list[Step]:
    """Every program that the command runs, also through substitutions and other shells."""
    found = []
    for step in _split(command.replace("\\\n", " "), depth, folder):
        _name_program(step)
        found.append(step)
        if depth < DEEPEST and (nested := nested_command(step)):
            step.is_unwrapped = True
            found += steps_of(nested, depth + 1, step.folder)
    return found
