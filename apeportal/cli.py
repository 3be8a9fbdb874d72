"""The `apeportal` command.

A command is a module in some package's `commands/` folder, which gets a running database and `args.actor`,
or in its `standalone/` folder, which starts without Django. Any other name is one of Django's own commands.
"""

import argparse
import ast
import importlib
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from apeportal.commandline import COULD_NOT_RUN, ROOT, YES, Answer, Parser, warn
from apeportal.core.processes import collect_rarely
from apeportal.core.text import printable
from apeportal.errors import Refusal

DJANGO_COMMANDS = ("changepassword", "check", "dbshell", "makemigrations", "migrate", "shell", "showmigrations")


def find_commands() -> dict[str, Path]:
    return {
        path.stem.rstrip("_"): path
        for package in ("apeportal", "evidence", "reviews")
        for folder in ("commands", "standalone")
        for path in (ROOT / package).glob(f"*/{folder}/[a-z]*.py")
    }


def usage(commands: dict[str, Path]) -> str:
    lines = ["usage: apeportal COMMAND [--workspace NAME] [--json] [--help]", "       apeportal --version", ""]
    for name, path in sorted(commands.items()):
        summary = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        lines.append(f"  {name:<11} {summary.splitlines()[0]}")
    lines += ["", f"From Django: {', '.join(DJANGO_COMMANDS)}"]
    lines += ["Exit status: 0 yes or done, 1 no, 2 could not run, 3 waiting for review."]
    return "\n".join([*lines, "To try it, run `apeportal up --demo`."])


def parser_of(name: str, path: Path) -> Parser:
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    parser = Parser(prog=f"apeportal {name}", description=module.__doc__)
    parser.set_defaults(run=getattr(module, "run", None))
    module.configure(parser)
    return parser


def run_command(name: str, path: Path, argv: list[str], args: argparse.Namespace) -> Answer:
    needs_database = path.parent.name == "commands"
    if needs_database:
        from apeportal.local import boot

        boot.load_django()
    parser_of(name, path).parse_args(argv, args)
    args.names_workspace = args.workspace is not None
    if not args.names_workspace:
        args.workspace = "default"
    if needs_database:
        args.actor = boot.operator(args.workspace)
    return args.run(args)


def run_django(argv: list[str]) -> None:
    from django.core.management import execute_from_command_line

    from apeportal.local import boot, postgres

    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(postgres.program("psql").parent)])  # for dbshell
    boot.load_django()
    boot.start_database(migrate=argv[0] not in ("check", "makemigrations", "migrate", "showmigrations"))
    execute_from_command_line(["apeportal", *argv])


def explain(error: Exception) -> str:
    """The message of an unforeseen exception could quote a log, so only its type and place are shown."""
    if isinstance(error, Refusal | OSError | ImportError):
        return str(error)
    from apeportal.core.logs import without_message

    warn(without_message(error))
    return f"Unexpected failure ({type(error).__name__}). The lines above say where."


def execute(argv: list[str]) -> int:
    commands = find_commands()
    name = next((word for at, word in enumerate(argv) if word[:1] != "-" and argv[at - 1 : at] != ["--workspace"]), "")
    if name in DJANGO_COMMANDS:
        run_django(argv)
        return YES
    if argv == ["--version"]:
        from importlib.metadata import version

        print("apeportal", version("apeportal"))
        return YES
    if name in ("", "help"):
        print(usage(commands))
        return YES if argv else COULD_NOT_RUN
    if name not in commands:
        warn(f"apeportal: there is no command {name!r}.\n\n{usage(commands)}")
        return COULD_NOT_RUN
    argv = argv.copy()
    argv.remove(name)
    args = argparse.Namespace(json=False, workspace=None)
    try:
        answer = run_command(name, commands[name], argv, args)
    except Exception as error:
        # Status 1 means "no", so a crash must not end with Python's own status 1.
        answer = Answer("", {"error": explain(error)}, COULD_NOT_RUN)
        warn(f"apeportal {name}: {answer.data['error']}")
    if args.json:
        print(json.dumps(answer.data, default=str))
    elif answer.text:
        print(printable(answer.text))
    return answer.status


def main() -> NoReturn:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "apeportal.settings")
    collect_rarely()
    try:
        status = execute(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain as it exits
        status = 141
    except Exception as error:  # from one of Django's commands, or from printing the answer
        warn(f"apeportal: {explain(error)}")
        status = COULD_NOT_RUN
    sys.exit(status)
