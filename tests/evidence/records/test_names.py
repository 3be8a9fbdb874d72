"""Only names go from a log into the database."""

import importlib

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from evidence.findings.names import as_name
from evidence.formats.components import Component
from evidence.records.index import catalogue
from evidence.records.models import Log
from reviews.retention.models import Residue
from tests.log_samples import claude_row, lines, tool_use
from tests.portal import a_run
from tests.reviews.desk_support import always, use_policy

COMMAND = "mysql -u zebra -pHunter2 -e \"select * from people where name = 'Ann Zebra'\""


def database_text():
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names()
        return str([cursor.execute(f"SELECT t::text FROM {table} t").fetchall() for table in tables]).lower()


@pytest.mark.parametrize("name", ["Bash", "mcp__github__create_issue", "search (github MCP Server)", "gpt-5.1[1m]"])
def test_real_names_are_names(name):
    assert as_name(name) == name


@pytest.mark.parametrize("text", [COMMAND, "mysql -pHunter2", "one two three four five six", "ghp_" + "a1" * 18])
def test_commands_prose_and_secrets_are_not(text):
    assert as_name(text) == ""


def test_a_short_command_stays_out_but_a_tool_may_be_named_after_a_program(portal):
    commands = ["htpasswd users zebra Hunter2", "cat patients/zebra.txt", "mcp__sh__ssh zebra@db.example.com"]
    names = ["git status", "git (github MCP Server)", "docker MCP gateway", "curl"]
    portal.take(*(a_run(tool=tool).data for tool in [*commands, *names]))
    assert "zebra" not in database_text()
    assert list(Log.objects.filter(names_left_out=0).values_list("tool_calls", flat=True)) == [1] * len(names)


def test_text_in_a_names_place_stays_out_and_is_counted(portal):
    tools = [COMMAND, f"mcp__db__{COMMAND}", "Read"]
    rows = [
        claude_row("assistant", tool_use(tool), message={"model": COMMAND}, version=COMMAND, sessionId=COMMAND)
        for tool in tools
    ]
    portal.take(lines(*rows), lines(*rows[:1]))
    assert "zebra" not in database_text()
    whole, snapshot = Log.objects.order_by("pk")
    assert (whole.names_left_out, snapshot.names_left_out) == (4, 3)
    assert whole.session == snapshot.session
    answer = portal.command("impact", "--mcp-server", "db")
    assert [hit["logs"] for hit in answer["results"]] == [[whole.digest]]
    assert any(gap.startswith("7 names were other text of a log") for gap in answer["coverage"]["gaps"])


def test_a_rule_never_passes_on_a_name_that_was_left_out(portal):
    commit = portal.commit(a_run(tool=COMMAND), tools=[])
    assert portal.gate(commit) == ("pass", [])
    use_policy(portal, always("no-mysql", "block", when='components.filter(c, like(c.key, ["mysql*"]))'))
    [reason] = portal.command("gate", commit, status=3)["reasons"]
    assert reason["message"].endswith("for which the log gives other text.")


def test_an_upgrade_removes_the_text_that_was_stored(portal):
    commit = portal.commit(a_run(), tools=[{"name": "Signed for by Ann, in these very words"}])
    stored = [Component("tool", COMMAND), Component("harness", "claude-code", COMMAND)]
    ids = list(catalogue(portal.workspace, [(stored, timezone.now())]).values())
    Log.objects.update(components=Log.objects.get().components + ids, owner=COMMAND, claimed_id=COMMAND)
    importlib.import_module("evidence.records.migrations.0004_remove_log_text").remove_log_text(apps, None)
    assert "zebra" not in database_text()
    assert Log.objects.get().names_left_out == 3
    assert Residue.objects.filter(table="records_component").exists()
    found = portal.command("impact", "--tool", "Signed for by Ann, in these very words")
    assert [hit["subject"] for hit in found["results"]] == [commit]
