"""What someone who is limited to certain repositories sees, as `apeportal.db.sight` needs it."""

import functools
import graphlib
import re
from functools import cached_property

from django.apps import apps
from django.core.cache import caches
from psycopg.sql import quote

from apeportal.db.prepared import execute
from apeportal.db.sight import seeing, whole
from apeportal.errors import WholeWorkspace
from apeportal.workspaces.models import Workspace, WorkspaceModel
from evidence.formats.patterns import SQL_MATCH, as_like
from evidence.formats.values import sha256
from reviews.rights.rules import ALL, RULES

SEEN = re.compile(r"\bseen_(\w+)")
PLACEHOLDER = re.compile(r"\{(\w+)\}")
# The rules make queries look costly to PostgreSQL, which would then spend seconds compiling them.
REPOSITORIES = f"""
SELECT ARRAY(SELECT id FROM records_repository
              WHERE workspace_id = %s AND {SQL_MATCH.format(column="name", patterns="%s")} ORDER BY id)::text,
       set_config('jit', 'off', false)
"""
COMPONENTS = """
SELECT ARRAY(SELECT DISTINCT unnest(components) FROM (
    SELECT components FROM records_log WHERE workspace_id = %s
    UNION SELECT components FROM records_subject WHERE workspace_id = %s) listed ORDER BY 1)::text
"""
COMPONENTS_KEPT_SECONDS = 600


@functools.cache
def _columns() -> dict[str, list[str]]:
    """By the table of each model that belongs to a workspace."""
    models = (model for model in apps.get_models() if issubclass(model, WorkspaceModel))
    return {model._meta.db_table: [str(field.column) for field in model._meta.concrete_fields] for model in models}


@functools.cache
def _table_names() -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(_columns())})\b")


@functools.cache
def _definition(table: str) -> str:
    """The query for a table's visible rows."""
    rule = RULES[table]
    shown = (
        f'{rule.columns[name]} AS "{name}"' if name in rule.columns else f'it."{name}"' for name in _columns()[table]
    )
    return f"SELECT {', '.join(shown) if rule.columns else '*'} FROM {table} it WHERE {rule.condition}"


@functools.lru_cache(1000)
def _with_list(tables: frozenset[str]) -> str:
    """The tables' own names are taken last, so that in every rule they still mean all the rows."""
    needs: dict[str, list[str]] = {}
    waiting = sorted(tables)
    while waiting:
        if (table := waiting.pop()) not in needs:
            needs[table] = SEEN.findall(_definition(table))
            waiting += needs[table]
    ordered = graphlib.TopologicalSorter(needs).static_order()
    seen = [f"seen_{table} AS NOT MATERIALIZED ({_definition(table)})" for table in ordered]
    return ", ".join([*seen, *(f"{table} AS NOT MATERIALIZED (TABLE seen_{table})" for table in sorted(tables))])


class RepositorySight:
    """For one request or job."""

    def __init__(self, workspace: Workspace, limit: tuple[str, ...]) -> None:
        self.limit = limit
        self._workspace = workspace

    def tables_for(self, sql: str) -> str:
        named = set(_table_names().findall(sql))
        if not named <= RULES.keys():
            raise WholeWorkspace
        narrowed = frozenset(table for table in named if RULES[table] != ALL)
        return PLACEHOLDER.sub(lambda found: getattr(self, found[1]), _with_list(narrowed))

    # The rest are the values that rules name, as SQL. They stand in the text, so that PostgreSQL can plan by them.

    @property
    def workspace(self) -> str:
        return str(self._workspace.pk)

    @cached_property
    def likes(self) -> str:
        return f"ARRAY[{', '.join(map(quote, as_like(self.limit)))}]"

    @cached_property
    def repositories(self) -> str:
        with whole():
            ((ids, _),) = execute(REPOSITORIES, [self._workspace.pk, as_like(self.limit)])
        return f"'{ids}'::bigint[]"

    @cached_property
    def components(self) -> str:
        """Those that visible logs and subjects list. Finding them reads all of those, so it is done once a change."""
        workspace = self._workspace

        def find() -> str:
            with seeing(self):
                return execute(COMPONENTS, [workspace.pk, workspace.pk]).fetchall()[0][0]

        whose = sha256(repr(self.limit).encode())
        key = f"seen-components:{workspace.uuid}:{workspace.clock}:{whose}"
        return f"'{caches['process'].get_or_set(key, find, COMPONENTS_KEPT_SECONDS)}'::bigint[]"
