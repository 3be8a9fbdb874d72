"""The `apeportal` command: the table of its commands, and how their results and failures are printed."""

import json
import os
import pkgutil
import sys
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import click

from apeportal import __version__
from apeportal.commandline import COULD_NOT_RUN, YES, CommandResult, GlobalOptions, Group, Invocation, warn
from apeportal.core.processes import collect_rarely
from apeportal.core.text import printable
from apeportal.errors import Invalid, Refusal

if TYPE_CHECKING:
    from apeportal.workspaces.actors import Actor


class Listed(NamedTuple):
    """A command's module is imported only when the command is used, so that each one starts quickly."""

    location: str
    summary: str
    # Whether the module imports models, so that Django must be set up first.
    imports_models: bool = True


COMMANDS = {
    "adapter": Listed("evidence.runtime.cli:adapter", "Manage the adapters that replay executions."),
    "advisory": Listed("evidence.impact.cli:advisory", "Add OSV advisories, or watch a feed of them."),
    "attest": Listed(
        "evidence.collector.attest_cli:attest", "Sign and upload evidence for a commit.", imports_models=False
    ),
    "audit": Listed("reviews.operations.cli:audit", "Check everything that is stored."),
    "backup": Listed("reviews.operations.cli:backup", "Copy the database and the log store."),
    "calibrate": Listed("reviews.assessments.cli:calibrate", "Score the rules or an evaluator.", imports_models=False),
    "deployed": Listed("evidence.collector.releases_cli:deployed", "Sign what now runs where.", imports_models=False),
    "ci": Listed("evidence.collector.ci_cli:ci", "Ask about a pull request, in a CI job.", imports_models=False),
    "doctor": Listed("evidence.collector.cli:doctor", "Check each step from hook to gate.", imports_models=False),
    "evaluator": Listed("reviews.assessments.cli:evaluator", "Choose the model that judges.", imports_models=False),
    "findings": Listed("reviews.assessments.cli:findings", "List findings, and set rules.", imports_models=False),
    "fleet": Listed("evidence.collector.fleet_cli:fleet", "Record for every user of a machine.", imports_models=False),
    "forge": Listed("reviews.gate.cli:forge", "Connect GitHub or GitLab.", imports_models=False),
    "gate": Listed("reviews.gate.cli:gate", "Ask for the verdict on a commit.", imports_models=False),
    "grep": Listed("evidence.impact.cli:grep", "Find the logs that contain a text."),
    "history": Listed("evidence.collector.releases_cli:history", "Sign new commits and tags.", imports_models=False),
    "hold": Listed("reviews.retention.cli:hold", "Keep logs from deletion."),
    "hook": Listed("evidence.collector.cli:hook", "Record agents' sessions in this repository.", imports_models=False),
    "impact": Listed("evidence.impact.cli:impact", "Find the commits and sessions that a component touched."),
    "import": Listed("evidence.records.cli:import_", "Import a file, a folder or a registry, once."),
    "init": Listed("reviews.operations.cli:init", "Make the first account."),
    "inspect": Listed("evidence.offline.cli:inspect", "Say what a log contains.", imports_models=False),
    "keygen": Listed("evidence.collector.attest_cli:keygen", "Make a signing key.", imports_models=False),
    "policy": Listed("reviews.gate.cli:policy", "Export, import or try out the policy.", imports_models=False),
    "prose": Listed("reviews.assessments.cli:prose", "Manage the policies in plain language.", imports_models=False),
    "recover": Listed("reviews.operations.cli:recover", "Go on without a part that is lost for good."),
    "reference": Listed("apeportal.reference:reference", "Print a reference, as Markdown.", imports_models=False),
    "registry": Listed("evidence.sync.cli:registry", "Connect registries, and sync them."),
    "reindex": Listed("reviews.operations.cli:reindex", "Rebuild the index from the stored logs and evidence."),
    "release": Listed("reviews.shipping.cli:release", "Show a release, or export its signed bundle."),
    "report": Listed("reviews.reports.cli:report", "Export a report as a signed zip."),
    "reporter": Listed("evidence.runtime.cli:reporter", "Say whose reported executions count at the gate."),
    "restore": Listed("reviews.operations.cli:restore", "Bring a backup back."),
    "retention": Listed("reviews.retention.cli:retention", "Set retention rules, and delete expired logs."),
    "serve": Listed("apeportal.local.cli:serve", "Run one of the portal's processes.", imports_models=False),
    "system": Listed("reviews.reports.cli:system", "Register the AI systems that reports are about."),
    "team": Listed("apeportal.accounts.cli:team", "Give groups of people roles in certain repositories."),
    "token": Listed("apeportal.accounts.cli:token", "Make and list API tokens."),
    "trail": Listed("reviews.reports.cli:trail", "Export the trail, or sign a checkpoint of it."),
    "trust": Listed("evidence.records.cli:trust", "Manage the keys whose signatures count."),
    "up": Listed("apeportal.local.cli:up", "Run the whole portal on this machine.", imports_models=False),
    "user": Listed("apeportal.accounts.cli:user", "Add people to a workspace, and limit their roles."),
    "verify": Listed("evidence.offline.cli:verify", "Check a file's signatures, offline.", imports_models=False),
    "webhook": Listed("reviews.siem.cli:webhook", "Send events to a SIEM."),
    "workspace": Listed("apeportal.accounts.cli:workspace", "Add and list workspaces."),
}
# What packages/collector holds: these packages, and `gate` for its --url.
COLLECTOR_LOCATIONS = ("evidence.collector.", "evidence.offline.", "reviews.gate.cli:gate")
COLLECTOR_COMMANDS = {name: one for name, one in COMMANDS.items() if one.location.startswith(COLLECTOR_LOCATIONS)}
ONLY_THE_COLLECTOR = "This installation is the collector alone, with no database."
DJANGO_COMMANDS = ("changepassword", "check", "dbshell", "makemigrations", "migrate", "shell", "showmigrations")


class LazyGroup(Group):
    listed = COMMANDS

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.listed)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if COMMANDS[cmd_name].imports_models:
            from apeportal.local import boot

            boot.load_django()
        return pkgutil.resolve_name(COMMANDS[cmd_name].location)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, listed.summary) for name, listed in self.listed.items()])

    def start_operator(self, workspace: str) -> "Actor":
        from apeportal.local import boot

        return boot.operator(workspace)


class CollectorGroup(LazyGroup):
    listed = COLLECTOR_COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in {*COMMANDS, *DJANGO_COMMANDS} - {*self.listed}:
            raise Invalid(f"{ONLY_THE_COLLECTOR} Run this where the whole portal is installed.")
        return super().get_command(ctx, cmd_name)

    def start_operator(self, workspace: str) -> NoReturn:
        raise Invalid(f"{ONLY_THE_COLLECTOR} Give the portal's address, with --url.")


CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
version_option = click.version_option(__version__, message="apeportal %(version)s")


@click.group(
    "apeportal",
    cls=LazyGroup,
    context_settings=CONTEXT_SETTINGS,
    epilog=f"From Django: {', '.join(DJANGO_COMMANDS)}.\n\nTo try it, run `apeportal up --demo`.",
)
@version_option
def root() -> None:
    """Audit the work of AI agents from their session logs and signed evidence.

    Exit status: 0 yes or done, 1 no, 2 could not run, 3 waiting for review.
    """


@click.group("apeportal", cls=CollectorGroup, context_settings=CONTEXT_SETTINGS)
@version_option
def collector_root() -> None:
    """Record AI agents' sessions, sign evidence for their commits, and ask a portal's gate.

    Exit status: 0 yes or done, 1 no, 2 could not run, 3 waiting for review.
    """


def _command_name(argv: list[str]) -> str:
    """The first word that is neither an option nor the value of --workspace."""
    for previous, word in zip(["", *argv], argv, strict=False):
        if not word.startswith("-") and previous != "--workspace":
            return word
    return ""


def _run_django(argv: list[str]) -> None:
    from django.core.management import execute_from_command_line

    from apeportal.local import boot, postgres

    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(postgres.program("psql").parent)])  # for dbshell
    boot.load_django()
    boot.start_database(migrate=argv[0] not in ("check", "makemigrations", "migrate", "showmigrations"))
    execute_from_command_line(["apeportal", *argv])


def _explain(error: Exception) -> str:
    """The message of an unforeseen exception could quote a log, so only its type and place are shown."""
    if isinstance(error, Refusal | OSError | ImportError):
        return str(error)
    from apeportal.core.logs import without_message

    warn(without_message(error))
    return f"Unexpected failure ({type(error).__name__}). The lines above say where."


def _invoke(group: LazyGroup, argv: list[str], options: GlobalOptions) -> CommandResult:
    """Not through click's `main`, which ends with status 1 on a failure. Here status 1 means "no"."""
    try:
        with group.make_context("apeportal", argv.copy(), obj=Invocation(options, group.start_operator)) as context:
            return group.invoke(context)
    except click.exceptions.Exit:  # --help or --version has been printed
        options.as_json = False
        return CommandResult("")
    except click.UsageError as error:
        error.show()
        message = error.format_message()
    except Exception as error:
        message = _explain(error)
        warn(f"apeportal {_command_name(argv)}: {message}")
    # The failure may have come before click reached --json.
    if "--json" in takewhile(lambda word: word != "--", argv):
        options.as_json = True
    return CommandResult("", {"error": message}, COULD_NOT_RUN)


def execute(argv: list[str], group: LazyGroup = root) -> int:
    """Runs one command line, prints its result, and returns its exit status."""
    name = _command_name(argv)
    if name in DJANGO_COMMANDS and group is root:
        _run_django(argv)
        return YES
    options = GlobalOptions()
    result = _invoke(group, ["--help"] if name == "help" else argv, options)
    if options.as_json:
        print(json.dumps(result.data, default=str))
    elif result.text:
        print(printable(result.text))
    return result.status


def main(group: LazyGroup = root) -> NoReturn:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "apeportal.settings")
    collect_rarely()
    try:
        status = execute(sys.argv[1:], group)
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain as it exits
        status = 141
    except Exception as error:  # from one of Django's commands, or from printing the result
        warn(f"apeportal: {_explain(error)}")
        status = COULD_NOT_RUN
    sys.exit(status)


def collector_main() -> NoReturn:
    main(collector_root)
