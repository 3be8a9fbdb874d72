"""Each test that asks for `portal` gets its own database and log store, and commits for real."""

import contextlib
import gc
import os
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from django.core.cache import caches
from django.db import connection
from django.test.testcases import LiveServerThread
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings
from playwright.sync_api import sync_playwright

from apeportal.core.processes import collect_rarely
from apeportal.db.locks import holds_write_lock
from apeportal.local import identity, postgres, schema
from apeportal.storage.secrets import keep_secret
from evidence.formats import dsse
from evidence.formats.statements import read_claims
from tests.portal import Portal
from tests.programs import eventually
from tests.visitor import Visitor, launch_chromium

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

# Few tests, and long ones. Started last, they would leave the other workers idle.
LONGEST = ("tests/faults/", "tests/growth/", "tests/harnesses/", "tests/test_")


def pytest_configure():
    collect_rarely()  # as every process of the portal does


def pytest_collection_finish():
    gc.freeze()  # modules and tests are never garbage


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


def use_database(name):
    connection.close()
    connection.settings_dict["NAME"] = name


@pytest.fixture(scope="session")
def cluster(django_db_blocker):
    postgres.SETTINGS |= {"fsync": "off", "full_page_writes": "off", "shared_buffers": "64MB", "autovacuum": "off"}
    postgres.join()
    host = connection.settings_dict["HOST"]
    with django_db_blocker.unblock(), psycopg.connect(host=host, user="postgres", autocommit=True) as admin:
        admin.execute("CREATE DATABASE migrated")
        use_database("migrated")
        schema.apply_migrations()
        connection.close()
        yield admin


@pytest.fixture
def own_evidence_has_no_notes(monkeypatch):
    """Whatever the portal signs in any test, of whatever kind, its own reader must take without a note.

    Nor may it sign under the write lock, where a remote key could not.
    """
    signed = []

    def sign(content, key):
        assert not holds_write_lock()
        signed.append(envelope := dsse.sign(content, key))
        return envelope

    monkeypatch.setattr("evidence.records.keys.dsse", SimpleNamespace(**vars(dsse) | {"sign": sign}))
    yield signed
    read = (read_claims(each.payload_type, each.payload) for each in map(dsse.parse_envelope, signed))
    assert {claims.predicate_type: claims.notes for claims in read if claims.notes} == {}


@pytest.fixture
def portal(cluster, settings, tmp_path, own_evidence_has_no_notes):
    name = f"test_{uuid.uuid4().hex}"
    cluster.execute(f"CREATE DATABASE {name} TEMPLATE migrated STRATEGY file_copy")
    use_database(name)
    settings.HOME = tmp_path / "home"
    settings.HOME.mkdir()
    logs = settings.STORAGES["logs"] | {"OPTIONS": {"location": str(settings.HOME / "logs")}}
    settings.STORAGES = settings.STORAGES | {"logs": logs}
    keep_secret(settings.HOME, settings.SECRET_KEY)
    identity.adopt_parts()
    caches["process"].clear()
    yield Portal(tmp_path)
    connection.close()
    cluster.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def corpus():
    if not os.environ.get("APEPORTAL_CORPUS"):
        pytest.skip("APEPORTAL_CORPUS is not set")
    return Path(os.environ["APEPORTAL_CORPUS"]).resolve(strict=True)


@pytest.fixture
def server(portal, settings):
    """The address of a web server in this process, on the test's database."""
    answering = set()

    def counted(application):
        def answer(environment, start_response):
            answering.add(threading.current_thread())
            try:
                with contextlib.closing(application(environment, start_response)) as response:
                    yield from response
            finally:
                answering.remove(threading.current_thread())

        return answer

    thread = LiveServerThread("localhost", static_handler=counted)
    thread.daemon = True
    thread.start()
    thread.is_ready.wait()
    settings.PUBLIC_URL = f"http://localhost:{thread.port}"
    yield settings.PUBLIC_URL
    thread.terminate()
    eventually(lambda: not answering)  # or a request that a page left behind would go on in the next test's database


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """`visit(url, name)` signs that person in, in a browser context of their own. A script error fails the test."""
    visitors = []

    def sign_in(url, name, password=Portal.PASSWORD):
        visitors.append(visitor := Visitor(browser, url))
        visitor.sign_in(name, password)
        return visitor

    yield sign_in
    for visitor in visitors:
        visitor.page.context.close()
    assert [error for visitor in visitors for error in visitor.errors] == []
