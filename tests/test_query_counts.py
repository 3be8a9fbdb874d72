"""A page asks the database no more often for a full workspace than for a nearly empty one."""

from unittest import mock

import psycopg

from apeportal.workspaces.actors import Role
from reviews.gate.tasks import judge_changed
from tests.portal import a_run

MOST_QUERIES = {
    "/": 25,
    "/subjects/": 7,
    "/subjects/{commit}/": 16,
    "/subjects/{commit}/graph/": 12,
    "/sessions/": 9,
    "/sessions/{log}/": 9,
    "/sessions/{log}/timeline/": 7,
    "/reviews/": 7,
    "/reviews/1/": 34,
    "/impact/?tool=Read": 20,
    "/impact/components/": 5,
    "/findings/": 6,
    "/trail/": 5,
    "/people/": 6,
    "/keys/": 6,
    "/api/v1/subjects/{commit}/": 8,
}


def test_queries_per_page(portal):
    pages, api, run = portal.pages("everything", *Role.values), portal.api("everything"), a_run()
    commit = portal.commit(run, reviewers=None)

    def queries(address):
        client, address = api if "/api/" in address else pages, address.format(commit=commit, log=run.digest)
        client.get(address)
        # Counted in the driver, since prepared statements go around Django's cursor.
        with mock.patch.object(psycopg.Cursor, "execute", autospec=True, side_effect=psycopg.Cursor.execute) as execute:
            assert client.get(address).status_code == 200, address
        return execute.call_count

    judge_changed(portal.workspace)
    nearly_empty = {address: queries(address) for address in MOST_QUERIES}
    assert {address: count for address, count in nearly_empty.items() if not 0 < count <= MOST_QUERIES[address]} == {}
    for number in range(12):
        portal.commit(a_run(), a_run(tool=f"tool{number}"), reviewers=None)
        portal.member(f"person{number}", Role.REVIEWER)
    judge_changed(portal.workspace)
    assert {address: queries(address) for address in MOST_QUERIES} == nearly_empty
