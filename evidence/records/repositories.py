"""Repository patterns in queries."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Lookup, Q, TextField

from evidence.formats.repositories import SQL_MATCH, as_like


@TextField.register_lookup
class Within(Lookup):
    lookup_name = "within"
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        return SQL_MATCH.format(column=column, patterns="%s"), (*parameters, as_like(self.rhs))


def within(field: str, patterns: Iterable[str]) -> Q:
    """Rows whose `field` names a repository that any of the patterns covers."""
    return Q((f"{field}__within", tuple(patterns)))
