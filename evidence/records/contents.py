"""From the bytes of a log as received to what is read and searched. It needs no database."""

from apeportal.core import budget
from evidence.formats.packing import SQLITE, database_rows, decompressed


def content_of_file(data: bytes) -> bytes:
    """As `packing.unpacked`, for a process that has no budget. Decompressing has a limit of its own."""
    data = decompressed(data)
    return budget.run(database_rows, data) if data.startswith(SQLITE) else data
