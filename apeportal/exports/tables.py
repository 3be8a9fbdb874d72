"""Tables as files for a spreadsheet. Text stays text: no cell becomes a formula, a link or a number."""

import codecs
import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any

from apeportal.core.batching import batches
from apeportal.core.home import scratch_folder
from apeportal.core.text import storable

if TYPE_CHECKING:
    from xlsxwriter.worksheet import Worksheet

CSV_TYPE = "text/csv; charset=utf-8"
XLSX_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
ROWS_PER_SHEET = 1_048_575
LONGEST_CELL = 32_767
CUT = " [cut: a cell holds no more]"

Rows = Iterable[Sequence[Any]]
Sheets = Mapping[str, tuple[Sequence[str], Rows]]


def _text(value: Any) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else storable(str(value))


def _csv_cell(value: Any) -> str:
    text = _text(value)
    is_formula = type(value) not in (int, float) and text.lstrip().startswith(FORMULA_STARTS)
    return f"'{text}" if is_formula or text.startswith(("\t", "\r")) else text


def csv_chunks(header: Sequence[str], rows: Rows) -> Iterator[bytes]:
    """UTF-8 with the mark that Excel needs. An apostrophe goes before text that a spreadsheet would run."""
    yield codecs.BOM_UTF8
    for batch in batches(itertools.chain([header], rows)):
        file = io.StringIO()
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(map(_csv_cell, row) for row in batch)
        yield file.getvalue().encode()


def to_csv(header: Sequence[str], rows: Rows) -> bytes:
    return b"".join(csv_chunks(header, rows))


def _write_row(sheet: "Worksheet", number: int, row: Sequence[Any]) -> None:
    for column, value in enumerate(row):
        if type(value) in (int, float):
            sheet.write_number(number, column, value)
        elif text := _text(value):
            fitted = text if len(text) < LONGEST_CELL else text[: LONGEST_CELL - len(CUT)] + CUT
            if fitted.startswith("<r>") and fitted.endswith("</r>"):
                fitted += " "  # XlsxWriter would take it for rich text, and write it as markup
            sheet.write_string(number, column, fitted)


def _write_workbook(file: IO[bytes], sheets: Sheets) -> None:
    """Writes the sheets without keeping rows in memory. Rows that do not fit go on to a sheet named `NAME 2`."""
    from xlsxwriter import Workbook  # slow to load, and most commands write no spreadsheet

    with scratch_folder() as folder, Workbook(file, {"constant_memory": True, "tmpdir": folder}) as book:
        bold = book.add_format({"bold": True})

        def start(name: str, header: Sequence[str]) -> "Worksheet":
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            sheet.set_column(0, len(header) - 1, 24)
            for column, title in enumerate(header):
                sheet.write_string(0, column, title, bold)
            return sheet

        for name, (header, rows) in sheets.items():
            sheet = start(name, header)
            for number, row in enumerate(rows):
                full_sheets, position = divmod(number, ROWS_PER_SHEET)
                if full_sheets and not position:
                    sheet = start(f"{name[:26]} {full_sheets + 1}", header)
                _write_row(sheet, position + 1, row)


def xlsx_chunks(sheets: Sheets) -> Iterator[bytes]:
    with TemporaryFile() as file:
        _write_workbook(file, sheets)
        file.seek(0)
        while chunk := file.read(2**16):
            yield chunk


def to_xlsx(sheets: Sheets) -> bytes:
    return b"".join(xlsx_chunks(sheets))
