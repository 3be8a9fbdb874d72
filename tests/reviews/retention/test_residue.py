"""Cleaning a blanked name out of the database's files keeps nobody waiting."""

import contextlib

import psycopg
from django.db import connection

from evidence.records.models import Component
from reviews.retention import vacuum
from reviews.retention.erasure.tasks import follow_up
from tests.reviews.retention.officers import mentioning

LOGIN = "jquax"
TABLE = Component._meta.db_table


@contextlib.contextmanager
def another_connection():
    database = connection.settings_dict
    with psycopg.connect(host=database["HOST"], user="postgres", dbname=database["NAME"]) as other:
        yield other


def file_of_table():
    with connection.cursor() as cursor:
        return cursor.execute("SELECT pg_relation_filenode(%s)", [TABLE]).fetchone()[0]


def test_a_large_table_is_never_locked_against_the_gate(portal, officers, monkeypatch):
    monkeypatch.setattr(vacuum, "SMALL_TABLE_BYTES", 0)
    monkeypatch.setattr(vacuum, "OLDER_TRANSACTIONS", "SELECT 0 WHERE %s <> ''")
    portal.commit(mentioning(tool=f"mcp:{LOGIN}-notes/read"))
    before, pages = file_of_table(), portal.pages("auditor")
    with another_connection() as reader:
        reader.execute(f"LOCK {TABLE} IN ACCESS SHARE MODE")  # which an exclusive lock would have to wait for
        assert officers.erase(mentions=[LOGIN])["state"] == "done"
    assert not Component.objects.filter(key__contains=LOGIN).exists()
    assert "retention rewrite" in pages.get("/retention/", follow=True).text
    assert file_of_table() == before

    assert TABLE in portal.command("retention", "rewrite")["tables"]
    assert file_of_table() != before
    assert "retention rewrite" not in pages.get("/retention/", follow=True).text


def test_a_rewrite_that_must_wait_lets_readers_pass(portal, officers, monkeypatch):
    monkeypatch.setattr(vacuum, "OLDER_TRANSACTIONS", "SELECT 0 WHERE %s <> ''")
    portal.commit(mentioning(tool=f"mcp:{LOGIN}-notes/read"))
    before, pause, reads = file_of_table(), vacuum._pause, []

    def read():
        with another_connection() as gate:
            gate.execute(f"LOCK {TABLE} IN ACCESS SHARE MODE NOWAIT")
            return gate.execute(f"SELECT count(*) FROM {TABLE}").fetchone()[0]

    def read_then_give_up(deadline):
        reads.append(read())
        pause(deadline=0)

    with another_connection() as reader, monkeypatch.context() as patch:
        reader.execute(f"LOCK {TABLE} IN ACCESS SHARE MODE")
        patch.setattr(vacuum, "_pause", read_then_give_up)
        request = officers.erase(mentions=[LOGIN])
    assert (request["state"], reads) == ("incomplete", [Component.objects.count()])
    follow_up(portal.workspace)
    assert (officers.read(request["id"])["state"], file_of_table() != before) == ("done", True)
