"""The docs name only commands, options and pages that exist."""

import contextlib
import re
import shlex

import click
import pytest

from apeportal import cli
from apeportal.commandline import ROOT, GlobalOptions, Invocation

PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "examples/**/*.md") for page in ROOT.glob(pattern))
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
# A command runs to the end of its line, a comment, a redirection, a pipe, or the bracket that closes around it.
COMMAND = re.compile(r"""(?:^ *|\$\(|[|;&] )apeportal ((?:"[^"]*"|'[^']*'|[^\n#<>|;&)])+)""", re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def code_in(page):
    text = page.read_text().replace("\\\n", " ")
    return "\n".join([*FENCED.findall(text), *re.findall(r"^    .*", FENCED.sub("", text), re.MULTILINE)])


def command_named(name):
    command = cli.root.get_command(click.Context(cli.root), name)
    assert command, f"There is no command {name}."
    return command


def words_known_to(command):
    for parameter in command.get_params(click.Context(command)):
        yield from parameter.opts + parameter.secondary_opts if isinstance(parameter, click.Option) else ()
        yield from map(str, getattr(parameter.type, "choices", ()))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield name
        yield from words_known_to(subcommand)


def parse(command, arguments):
    """Raises on a usage error, and runs nothing."""
    if isinstance(command, click.Group):
        action = next(word for word in arguments if word in command.commands)
        arguments.remove(action)
        command = command.commands[action]
    with contextlib.suppress(click.exceptions.Exit):  # from --help
        command.make_context(command.name, arguments, obj=Invocation(GlobalOptions(), start_operator=None))


@each_page
def test_every_command_line_parses(page):
    for line in COMMAND.findall(code_in(page)):
        name, *arguments = shlex.split(line)
        if name not in (*cli.DJANGO_COMMANDS, "--help", "--version"):
            parse(command_named(name), arguments)


@each_page
def test_every_command_in_a_sentence_exists(page):
    """These are often partial, so only their actions and options are checked."""
    for name, rest in re.findall(r"`apeportal ([a-z]+)([^`]*)`", page.read_text()):
        if name not in (*cli.DJANGO_COMMANDS, "sign"):  # "apeportal sign-off v1" opens a passkey's challenge
            known = set(words_known_to(command_named(name)))
            assert set(re.findall(r"--[a-z-]+|^ [a-z-]+(?= |$)", rest)) <= known | {f" {word}" for word in known}


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_resolves(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
        assert (target := page.parent / path if path else page).exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_commands_in_a_block_are_found(tmp_path):
    (page := tmp_path / "page.md").write_text("    apeportal a 'b|c' \\\n  d > e\n\n```sh\nX=$(apeportal f | g)\n```")
    assert [shlex.split(line) for line in COMMAND.findall(code_in(page))] == [["f"], ["a", "b|c", "d"]]
