"""What users script against. Add to it freely; whatever tests/interface/ lists must keep existing."""

import importlib
import re
from pathlib import Path

import click
import pytest
from django.urls import URLResolver, get_resolver
from drf_spectacular.generators import SchemaGenerator

from apeportal import cli

SNAPSHOTS = Path(__file__).parent / "interface"
# As the docs and the examples import them.
PYTHON_NAMES = {
    "apeportal.errors": ["Refusal"],
    "evidence.formats.keys": ["PrivateKey", "PublicKey"],
    "evidence.formats.receipts.entries": ["Delegation"],
    "evidence.formats.receipts.recording": ["Recorder"],
    "evidence.formats.receipts.verifying": ["verify_chain"],
    "evidence.formats.values": ["sha256"],
    "evidence.runtime.client": ["Client", "Run", "case", "commit", "reference"],
    "evidence.runtime.replay_requests": ["ReplayRequest", "read_replay_request"],
}


def urls(resolver=None, prefix="/"):
    for entry in (resolver or get_resolver()).url_patterns:
        if isinstance(entry, URLResolver):
            yield from urls(entry, prefix + str(entry.pattern))
        elif not (path := prefix + str(entry.pattern)).startswith("/api/"):
            yield re.sub(r"<[^>]*>", "{}", path)


def api_calls():
    for path, operations in SchemaGenerator().get_schema(public=True)["paths"].items():
        for method, operation in operations.items():
            yield (call := f"{method.upper()} {re.sub(r'{[^}]*}', '{}', path)}")
            yield from (f"{call} ?{one['name']}" for one in operation.get("parameters", ()) if one["in"] == "query")


def options_of(command, words):
    context = click.Context(command)
    yield " ".join(words)
    for parameter in command.get_params(context):
        if isinstance(parameter, click.Option):
            yield from (" ".join([*words, flag]) for flag in parameter.opts + parameter.secondary_opts)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from options_of(command.get_command(context, name), [*words, name])


def commands():
    return options_of(cli.root, [])


@pytest.mark.parametrize("listed", [urls, api_calls, commands])
def test_nothing_that_users_call_has_gone(listed):
    promised = (SNAPSHOTS / f"{listed.__name__}.txt").read_text().splitlines()
    assert len(promised) > 50
    assert sorted(set(promised) - set(listed())) == []


@pytest.mark.parametrize("module", PYTHON_NAMES)
def test_the_documented_python_names_can_be_imported(module):
    assert [name for name in PYTHON_NAMES[module] if not hasattr(importlib.import_module(module), name)] == []
