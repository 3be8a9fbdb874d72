"""Builds the large portal, and times its pages in this process."""

import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.db import connection
from django.test import Client

from apeportal import wiring
from apeportal.accounts.models import Membership, User
from apeportal.core.processes import collect_rarely
from apeportal.db.sight import narrowed
from apeportal.workspaces.actors import Actor
from benchmarks.million import multiply, seed
from benchmarks.million.addresses import addresses
from evidence.explorer import fleet
from evidence.impact.models import Snapshot
from evidence.impact.search import coverage
from reviews.overview.selectors import count_long_charts
from reviews.retention import hold_totals

TARGET_MS = 200
SEED_SESSIONS = 2000
# All the copies together span this long, so that a year's chart covers them.
SPAN = timedelta(days=360)
# A page that has taken this long in all is not asked for again.
SECONDS_A_PAGE = 2
SLOW_QUERY_MS = 20
COUNTED_AHEAD = (coverage.count_ahead, fleet.count_ahead, hold_totals.count_ahead, count_long_charts)


@contextmanager
def _step(name: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    print(f"{name}: {time.perf_counter() - began:.0f} s", file=sys.stderr, flush=True)


def is_built(operator: Actor) -> bool:
    """Refuses a portal that an interrupted run has left half made."""
    if Snapshot.objects.of(operator.workspace).exists():  # the last thing that is made
        return True
    if User.objects.exists():
        raise SystemExit("That folder holds another portal, or an unfinished one. Give an empty folder.")
    return False


def build(operator: Actor, sessions: int) -> None:
    copies = max(sessions // SEED_SESSIONS, 1)
    multiply.leave_room(copies)
    with _step("import the small portal"):
        seed.sow(operator, min(sessions, SEED_SESSIONS), SPAN / copies)
    with _step("multiply its rows"):
        multiply.multiply(operator.workspace, copies, SPAN / copies)
    with _step("vacuum"), connection.cursor() as cursor:
        cursor.execute("VACUUM ANALYZE")
    with _step("releases, totals and a frozen result"), connection.cursor() as cursor:
        seed.finish(operator.workspace)
        cursor.execute("ANALYZE releases_commit, releases_reach, releases_tag, releases_build")


def limit_reader(operator: Actor, user: str, pattern: str) -> None:
    """Not through the act, which would refuse to limit the only admin."""
    members = Membership.objects.of(operator.workspace).filter(user__username=user)
    members.update(repositories=wiring.read_limit([pattern]))


def _explain(execute: Callable[..., Any], sql: str, values: Any, many: bool, context: dict[str, Any]) -> Any:
    """Prints the plan of each slow query that goes through Django's cursor."""
    began = time.perf_counter()
    result = execute(sql, values, many, context)
    if (time.perf_counter() - began) * 1000 > SLOW_QUERY_MS and re.match(r"\W*(SELECT|WITH)", sql):
        query = context["cursor"].mogrify(narrowed(sql, has_values=values is not None), values)
        plan = connection.connection.execute(f"EXPLAIN (ANALYZE, COSTS OFF) {query}")
        print(f"    {sql[:1500]}", *(f"    {line[:200]}" for (line,) in plan), sep="\n")
    return result


def _time(client: Client, address: str, runs: int) -> tuple[int, list[float]]:
    """The status, and the milliseconds of the first view and of each later one."""
    times: list[float] = []
    while len(times) < 2 or (len(times) <= runs and sum(times[1:]) < SECONDS_A_PAGE * 1000):
        began = time.perf_counter()
        answer = client.get(address)
        times.append((time.perf_counter() - began) * 1000)
        if answer.status_code != 200:
            break
    return answer.status_code, times


def time_pages(operator: Actor, user: str, only: str, runs: int, *, explain: bool) -> None:
    with _step("count ahead, as the scheduler does"):
        for count in COUNTED_AHEAD:
            count(operator.workspace)
    collect_rarely()  # as the web server does
    client = Client(SERVER_NAME="localhost", raise_request_exception=False)
    client.force_login(User.objects.get(username=user))
    medians, untimed = {}, []
    for address in filter(re.compile(only).search, addresses(operator.workspace)):
        path = f"/w/{operator.workspace.name}/{address}"
        status, (first, *later) = _time(client, path, runs)
        if status != 200:
            untimed.append(f"/{address} ({status})")
            continue
        medians[address] = statistics.median(later)
        print(f"{medians[address]:6.0f} ms  slowest {max(later):5.0f}  first {first:5.0f}  /{address}", flush=True)
        if explain:
            with connection.execute_wrapper(_explain):
                client.get(path)
    slow = [f"/{address} ({median:.0f})" for address, median in medians.items() if median > TARGET_MS]
    print(f"No page at: {', '.join(untimed) or 'none'}")
    print(f"Of {len(medians)} pages, {len(slow)} take over {TARGET_MS} ms: {', '.join(slow) or 'none'}")
