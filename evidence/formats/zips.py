"""Opening a zip that someone else made."""

import zipfile
import zlib
from pathlib import Path
from typing import IO

from apeportal.errors import Invalid

# What zipfile raises for a damaged or encrypted member.
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def open_zip(file: Path | IO[bytes]) -> zipfile.ZipFile:
    """Opens a zip. Read a member with `open(name).read(limit)`, since a header can lie about its size."""
    archive = zipfile.ZipFile(file)
    # zipfile unpacks the other methods without any limit.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        archive.close()
        raise Invalid("The zip uses a compression method other than deflate. Pack it again with the default method.")
    return archive
