"""What a search looked at, and what it could not see."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from django.core.cache import caches
from django.db import connection
from django.utils import timezone

from apeportal.db import locks
from apeportal.workspaces.models import Workspace
from evidence.formats.values import Json
from evidence.impact.search.component_match import VersionMatch
from evidence.impact.search.hits import Search
from evidence.impact.search.sql import known_repositories
from evidence.records.models import ERASED, Component, Log

SILENT_AFTER = timedelta(days=7)
# With this many logs, counting is too slow for a page. The schedule does it, and answers reuse its count.
MANY_LOGS, GOOD_FOR_SECONDS = 100_000, 180
LOGS = """
SELECT state, count(*), count(*) FILTER (WHERE unreadable_records > 0), count(*) FILTER (WHERE NOT attested),
       count(*) FILTER (WHERE restricted), sum(names_left_out), max(received_at)
  FROM records_log WHERE workspace_id = %s AND (cited OR state <> 'missing') GROUP BY state
"""
STATEMENTS = """
SELECT valid_signers, count(*), max(received_at) FROM records_statement
 WHERE workspace_id = %s AND kind = 'process' GROUP BY valid_signers
"""
# These change without moving the workspace's clock.
SOURCES = """
SELECT 0, name::text, synced_at, error FROM sync_connection WHERE workspace_id = %s
UNION ALL
SELECT id, name, added_at, '' FROM records_trustedkey
 WHERE workspace_id = %s AND secret IS NULL AND retired_at IS NULL AND revoked_at IS NULL
   AND 'process' = ANY(purposes)
 ORDER BY 2
"""


class Count(NamedTuple):
    clock: int
    figures: Json


def _rows(sql: str, values: Any) -> list[tuple]:
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        return cursor.fetchall()


def _figures(workspace: Workspace) -> Json:
    logs, statements = _rows(LOGS, [workspace.pk]), _rows(STATEMENTS, [workspace.pk])
    return {
        "counted_at": timezone.now(),
        "last_received_at": max(filter(None, (row[-1] for row in (*logs, *statements))), default=None),
        "logs": dict.fromkeys(Log.State.values, 0) | {state: count for state, count, *_ in logs},
        "unreadable": sum(row[2] for row in logs),
        "unverified": sum(row[3] for row in logs),
        "restricted": sum(row[4] for row in logs if row[0] == Log.State.PRESENT),
        "statements": sum(count for _, count, _ in statements),
        "unverified_statements": sum(count for keys, count, _ in statements if not keys),
        "names_left_out": sum(row[5] for row in logs),
        "erased_names": Component.objects.of(workspace).filter(key=ERASED).count(),
        "heard": {key: at for keys, _, at in sorted(statements, key=lambda row: row[2]) for key in keys},
    }


def count_now(workspace: Workspace) -> Count:
    key = f"coverage:{workspace.pk}"
    if not (count := caches["process"].get(key)) or count.clock != workspace.clock:
        caches["process"].set(key, count := Count(workspace.clock, _figures(workspace)), None)
    return count


def count_ahead(workspace: Workspace) -> None:
    if Log.objects.of(workspace)[MANY_LOGS:].exists():
        caches["default"].set(f"coverage:{workspace.pk}", count_now(workspace), GOOD_FOR_SECONDS)


def _counts(workspace: Workspace) -> Json:
    key = f"coverage:{workspace.pk}"
    if not (count := caches["process"].get(key)) or count.clock != workspace.clock:
        count = caches["default"].get(key) or count_now(workspace)
        caches["process"].set(key, count, None)
    return count.figures | {"outdated": count.clock < workspace.clock}


def _some(count: int, noun: str, rest: str) -> str:
    """`rest` has both forms of a word where they differ, as in "is/are missing"."""
    rest = re.sub(r"(\w+)/(\w+)", r"\1" if count == 1 else r"\2", rest)
    return f"{count:,} {noun}{'s' * (count != 1)} {rest}"


def _gaps(found: Json) -> Iterator[str]:
    logs = found["logs"]
    if found["outdated"]:
        yield (
            f"The workspace has changed since its evidence was counted at {found['counted_at']:%H:%M:%S} UTC. "
            "The hits are current, but a log that arrived or went missing since then is not in these counts."
        )
    if not any(logs.values()) and not found["statements"]:
        yield "This workspace holds no evidence yet."
    if absent := sum(logs[state] for state in Log.ABSENT):
        yield _some(absent, "cited log", "is/are missing or altered, and could not be searched.")
    if found["unreadable"]:
        yield _some(found["unreadable"], "log", "is/are partly or wholly unreadable.")
    if found["unverified"]:
        yield _some(found["unverified"], "log", "has/have no verified evidence, so its/their commits are uncertain.")
    if found["unverified_statements"]:
        yield _some(
            found["unverified_statements"], "statement", "is/are unverified, and can add a hit but not rule one out."
        )
    if found["erased_names"]:
        yield _some(found["erased_names"], "component name", "was/were erased for naming a person.")
    if found.get("names_left_out"):
        yield _some(
            found["names_left_out"], "name", "was/were other text of a log, and only a text search finds it/them."
        )
    for registry in found["registries"]:
        if registry["error"] or not registry["synced_at"]:
            yield f"Registry {registry['name']} {'failed its last sync' if registry['error'] else 'was never synced'}."
    for collector in found["collectors"]:
        if collector["silent"]:
            last = collector["last_evidence_at"]
            silence = f"has been silent since {last:%Y-%m-%d}" if last else "has never sent evidence"
            yield f"Collector {collector['name']} {silence}."


def workspace_coverage(workspace: Workspace) -> Json:
    """The workspace must be fresh: counts are kept for as long as its clock stands still."""
    found: Json = _counts(workspace) | {"registries": [], "collectors": []}
    heard, lately = found.pop("heard"), timezone.now() - SILENT_AFTER
    for key, name, at, error in locks.execute(SOURCES, [workspace.pk] * 2):
        if key:
            last = heard.get(key)
            found["collectors"].append({"name": name, "last_evidence_at": last, "silent": (last or at) < lately})
        else:
            found["registries"].append({"name": name, "synced_at": at, "error": error})
    return found | {"gaps": list(_gaps(found))}


def coverage(search: Search) -> Json:
    query, clues, found = search.query, search.clues, workspace_coverage(search.workspace)
    notes = list(clues.notes)
    if not clues.sightings and not notes:
        notes.append("No log or statement has ever listed a component of that name.")
    if query.scope.repositories and not known_repositories(search.workspace, query.scope):
        notes.append("No evidence names any of those repositories. Check their spelling.")
    names = sorted({clues.by_id[pk].row.name for pk in clues.sightings})
    searched = query.parameters | {"matched_names": names[:50], "matched_name_count": len(names)}
    outside = {
        clue.row.version[:60] for clue in clues.by_id.values() if clue.fit == VersionMatch.OUTSIDE and clue.is_sighting
    }
    searched["versions_outside"] = sorted(outside)[:50]
    if query.versions:
        searched["read_as"] = str(query.range)
    unconfirmed = [{"package": package.removeprefix(":"), "label": label} for package, label in clues.suggestions]
    return found | {"searched": searched, "unconfirmed_labels": unconfirmed, "gaps": notes + found["gaps"]}


def sentences(found: Json) -> list[str]:
    """Coverage for a terminal or a spreadsheet."""
    logs = found["logs"]
    deleted = sum(logs[state] for state in Log.DELETED)
    lines = [f"Searched {found['statements']:,} statements, {logs['present']:,} logs held and {deleted:,} deleted."]
    if found["last_received_at"]:
        lines.append(f"The newest arrived at {found['last_received_at']:%Y-%m-%d %H:%M} UTC.")
    lines += [
        f"Registry {registry['name']} was last synced at {registry['synced_at']:%Y-%m-%d %H:%M} UTC."
        for registry in found["registries"]
        if registry["synced_at"]
    ]
    lines += [
        f"{tie['label']} may be {tie['package']}: nobody has confirmed or rejected that."
        for tie in found.get("unconfirmed_labels", ())
    ]
    return lines + found["gaps"]
