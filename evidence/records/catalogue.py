"""Turning components into rows of the workspace's catalogue."""

import functools
from collections.abc import Iterable
from datetime import datetime

from django.db import connection

from apeportal.text import storable
from apeportal.workspaces.models import Workspace
from evidence.formats import components
from evidence.formats.values import canonical, sha256


@functools.lru_cache(20_000)
def _columns(component: components.Component) -> tuple[str, ...]:
    kind, name, version, use, key = component
    columns = [str(kind), storable(name), storable(version), str(use), storable(key or components.key_of(kind, name))]
    return (*columns, sha256(canonical(columns)))


def catalogue(
    workspace: Workspace, sightings: Iterable[tuple[Iterable[components.Component], datetime]]
) -> dict[components.Component, int]:
    """Each component's id. Adds the new ones, widens each one's period of use, and mends a row that was edited."""
    in_order = sorted(sightings, key=lambda sighting: sighting[1])
    first = {component: at for seen, at in reversed(in_order) for component in seen}
    last = {component: at for seen, at in in_order for component in seen}
    if not last:
        return {}
    rows = {_columns(component): (first[component], at) for component, at in last.items()}
    with connection.cursor() as cursor:
        cursor.execute(
            """
            WITH seen AS (
                SELECT * FROM unnest(%(0)s::text[], %(1)s::text[], %(2)s::text[], %(3)s::text[], %(4)s::text[],
                                     %(5)s::text[], %(6)s::timestamptz[], %(7)s::timestamptz[])
                           AS seen (kind, name, version, use, key, identity, first_seen, last_seen)
            ), known AS (
                UPDATE records_component c
                   SET first_seen = least(c.first_seen, seen.first_seen),
                       last_seen = greatest(c.last_seen, seen.last_seen),
                       (kind, name, version, use, key) = (seen.kind, seen.name, seen.version, seen.use, seen.key)
                  FROM seen WHERE c.workspace_id = %(workspace)s AND c.identity = seen.identity COLLATE "C"
                RETURNING c.identity, c.id
            ), new AS (
                INSERT INTO records_component
                       (workspace_id, kind, name, version, use, key, identity, first_seen, last_seen)
                SELECT %(workspace)s, * FROM seen WHERE identity NOT IN (SELECT identity FROM known)
                RETURNING identity, id
            )
            SELECT * FROM known UNION ALL SELECT * FROM new
            """,
            {"workspace": workspace.pk}
            | {
                str(number): list(column)
                for number, column in enumerate(zip(*(row + period for row, period in rows.items()), strict=True))
            },
        )
        ids = dict(cursor.fetchall())
    return {component: ids[_columns(component)[-1]] for component in last}
