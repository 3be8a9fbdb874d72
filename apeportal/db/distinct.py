"""The few different values in an indexed column of a large table."""

from django.db import connection

# Each step jumps along the index to the next value. DISTINCT would read an entry for every row.
VALUES = """
WITH RECURSIVE seen(value) AS (
    SELECT ''
    UNION ALL
    SELECT (SELECT min({column}) FROM {table} WHERE workspace_id = %s AND {rows} AND {column} > seen.value)
      FROM seen WHERE value IS NOT NULL)
SELECT value FROM seen WHERE value <> '' AND (strpos(upper(value), upper(%s)) > 0 OR length(value) = %s)
"""


def distinct_values(
    workspace_id: int, table: str, column: str, *, rows: str = "true", holding: str = "", cut_at: int = 0
) -> list[str]:
    """Those that are `holding` a text, whatever its case, or that may hold it past where the index has `cut_at`.

    `rows` is the condition of a partial index, in SQL.
    """
    with connection.cursor() as cursor:
        cursor.execute(VALUES.format(table=table, column=column, rows=rows), [workspace_id, holding, cut_at])
        return [value for (value,) in cursor.fetchall()]
