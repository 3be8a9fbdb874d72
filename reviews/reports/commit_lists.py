"""Reading an independent list of commits or deployments: `git log` output, CSV or a spreadsheet."""

import contextlib
import csv
import io
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from dateutil import parser as dates
from python_calamine import CalamineError, CalamineWorkbook

from apeportal.core.text import storable
from apeportal.errors import Invalid, TooLarge

LARGEST_LIST = 64 * 2**20
LARGEST_SHEET = 512 * 2**20
DATE_ORDERS = ("day-first", "month-first")
HEADER_WITHIN = 30

ID = "[0-9a-f]{7,128}"
CELL_ID = re.compile(rf"(?:\S*/commits?/|\S*sha256:|['\"=]+)?({ID})[\"/]?", re.IGNORECASE)
# A terminal's colours, the padding of a fixed-width export, and the fence around a list pasted from a chat.
DECORATION = re.compile(r"\x1b\[[0-9;]*m|\x00|^```\w*(?=\r?$)", re.MULTILINE)
GRAPH = r"[*|\\/_. -]*"
LONG_ENTRY = re.compile(rf"(?:[*|]{GRAPH})?commit ({ID})(?: .*)?", re.IGNORECASE)
SHORT_ENTRY = re.compile(rf"{GRAPH}({ID})(?: +(.*))?", re.IGNORECASE)
NO_ENTRY = re.compile(rf"{GRAPH}(?: \S.* \| +(?:\d+(?: [+-]+)?|Bin .*)| \d+ files? changed.*)?")  # --graph and --stat
LOG_FIELD = re.compile(rf"{GRAPH}?(Author|Date|CommitDate|committer):? +(.*)")
LIKE_ENTRY = re.compile(rf"{ID}\b|\d[.,]\d+E\+", re.IGNORECASE)
NO_DATA = re.compile(r"$|#(?!\d)|(grand )?total", re.IGNORECASE)
NUMERIC_DATE = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2\d{2}(?:\d{2})?\b")
MONTH_NAME = r"[^\W\d_]{3,10}\.?"
# How a date starts, in any language. One that is then not understood is refused, which is better than passed over.
LIKE_DATE = re.compile(
    rf"""(?:{MONTH_NAME},?\ )?  # the day of the week
    (?: \d{{4}}[/.年-]\ ?\d\d?[/.月-]\ ?\d\d?
      | \d\d?[/-]\d\d?[/-]\d\d | \d\d?\.\ ?\d\d?\.\ ?\d{{4}} | \d\d\.\d\d\.\d\d\b
      | \d\d?(?:st|nd|rd|th|\.)?[\ /-]?(?:de\ )?{MONTH_NAME},?[\ /-]?(?:de\ )?(?:\d{{4}}|\d\d)\b
      | {MONTH_NAME}\ +\d\d?(?:st|nd|rd|th)?,?\ (?:[\d:]{{8}}\ )?(?:[A-Z]{{3,4}}\ )?\d{{4}}
      | 20\d\d[01]\d[0-3]\d(?:T|$) )""",
    re.VERBOSE,
)
# A spreadsheet's count of days, or Unix time. Only a heading can tell these from the number of a build.
DATE_AS_NUMBER = re.compile(r"\d{5}(?:[.,]\d+)?|\d{10}(?:\d{3}| [+-]\d{4})?")
SURE_DATE_HEADING = re.compile(r"\b(date|timestamp|when|datum|fecha)\b|\w at$")
DATE_HEADING = re.compile(
    r"\b(time|day|data|merged|committed|deployed|created|authored|released|pushed|updated|closed)( on)?$"
)
VERSION_HEADING = re.compile(r"\b(version|tag|release|build|branch)\b")
# A date that is not also a way to name a version, as 2026.3.25 and 2026-03-25-2 are.
UNLIKE_VERSION = re.compile(r"(?:\d{4}-\d\d-\d\d|\d+/\d\d?/\d+|\d\d\.\d\d\.\d{4})(?:[T ]\d\d?:.*)?")
# What `git log --format` gives for a date, after the id.
LEADING_DATE = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?: ?(?:Z|[+-]\d\d:?\d\d))?)?"
    r"|\w{3} \w{3} \d\d? [\d:]{8} \d{4} [+-]\d{4}|\w{3}, \d\d? \w{3} \d{4} [\d:]{8} [+-]\d{4})(?: +(.*))?"
)
ROWS_SAMPLED = 500
# For each column, what its header may say, the surest first.
HEADERS: dict[str, tuple[str, ...]] = {
    "id": (r"\b(sha\d*|hash|digest|oid)\b|\bcommit id\b|^commits?$", r"\b(commit|revision|rev)\b(?!.*(date|time|by))"),
    "author": (r"^(author|committer|deployer|user|owner|(\w+ )?by)( name| e ?mail)?$",),
    "title": (r"\b(subject|title|message|summary|description)\b",),
}
ZONES = {
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "PST": -8,
    "PDT": -7,
    "UTC": 0,
    "GMT": 0,
    "Z": 0,
}
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)


class ListedCommit(NamedTuple):
    id: str
    at: datetime | None
    author: str
    title: str


class RawEntry(NamedTuple):
    """An entry whose date is not parsed yet. `where` names its line or row, for messages."""

    where: str
    id: str
    at: Any = ""
    author: str = ""
    title: str = ""


def _long_log(lines: list[str]) -> Iterator[RawEntry]:
    """Reads the default output of `git log`, with several lines for each commit."""
    starts = [number for number, line in enumerate(lines) if LONG_ENTRY.fullmatch(line)]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        fields = {}
        title = ""
        in_message = False
        for line in lines[start + 1 : end]:
            bare = line.lstrip("|\\/ ")  # without the lines of --graph
            if not bare:
                in_message = True
            elif in_message:
                title = bare
                break
            elif field := LOG_FIELD.fullmatch(line):
                fields[field[1]] = field[2]
        at = fields.get("CommitDate") or fields.get("Date", "")
        commit = lines[start].lower().partition("commit ")[2].split()[0]
        yield RawEntry(f"Line {start + 1}", commit, at, fields.get("Author", ""), title)


def _short_log(lines: list[str]) -> list[RawEntry] | None:
    """Reads `git log --oneline`, or a format that starts with the id and a space. None if the lines are neither."""
    entries = [(n, SHORT_ENTRY.fullmatch(line)) for n, line in enumerate(lines, 1) if not NO_ENTRY.fullmatch(line)]
    if not all(entry for _, entry in entries):
        return None
    found = [RawEntry(f"Line {number}", entry[1], title=entry[2] or "") for number, entry in entries if entry]
    dated = [LEADING_DATE.fullmatch(entry.title) for entry in found]
    if not all(dated):
        return found
    return [entry._replace(at=at[1], title=at[2] or "") for entry, at in zip(found, dated, strict=True) if at]


def _cell(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _id_in(value: Any) -> str:
    # A spreadsheet that took an id for a number has dropped its leading zeros or rounded it.
    found = CELL_ID.fullmatch(value.strip()) if isinstance(value, str) else None
    return found[1] if found else ""


def _is_date(value: Any) -> bool:
    return isinstance(value, date) or bool(LIKE_DATE.match(_cell(value)))


def _words(heading: Any) -> str:
    """`createdAt` and `created_at` as `created at`."""
    return re.sub(r"[\W_]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", _cell(heading))).strip().lower()


def _is_date_column(heading: str, cells: list[Any]) -> bool:
    """Whether a column is of dates. Half is enough, so a stray word is refused and does not hide the column."""
    names_a_date = SURE_DATE_HEADING.search(heading) or DATE_HEADING.search(heading)
    if VERSION_HEADING.search(heading) and not names_a_date:
        dated = sum(bool(UNLIKE_VERSION.fullmatch(_cell(cell))) for cell in cells)
    else:
        dated = sum(_is_date(cell) or bool(names_a_date and DATE_AS_NUMBER.fullmatch(_cell(cell))) for cell in cells)
    return bool(cells) and dated * 2 >= len(cells)


def _date_column(
    header: Sequence[Any], rows: Sequence[Sequence[Any]], taken: Collection[int], chosen: str
) -> int | None:
    """The place of the column of dates, whatever its heading. `chosen` is a heading, or a number counted from 1."""
    sample = rows[:: len(rows) // ROWS_SAMPLED + 1]
    cells: dict[int, list[Any]] = defaultdict(list)
    for row in sample:
        for at, cell in enumerate(row):
            if _cell(cell):
                cells[at].append(cell)
    headings = {at: _cell(header[at]) if at < len(header) else "" for at in sorted({*cells, *range(len(header))})}
    dated = [at for at in headings if at not in taken and _is_date_column(_words(headings[at]), cells[at])]
    choices = ", ".join(repr(headings[at][:40]) if headings[at] else str(at + 1) for at in dated) or "none"
    if chosen:
        for at, heading in headings.items():
            if chosen.casefold() in (heading.casefold(), str(at + 1)):
                return at
        raise Invalid(f"The list has no column {chosen[:80]!r}. Its columns of dates are: {choices}.")
    if len(dated) > 1:
        raise Invalid(
            f"The list has several columns of dates: {choices}. "
            "Say which of them places an entry in the period (--date-column)."
        )
    if dated:
        return dated[0]
    # Its cells are then refused one by one.
    return next((at for at in headings if at not in taken and SURE_DATE_HEADING.search(_words(headings[at]))), None)


def _named_columns(row: Sequence[Any]) -> dict[str, int]:
    """Taking this row as the header, the place of each column of HEADERS that it names."""
    words = [_words(cell) for cell in row]
    columns: dict[str, int] = {}
    for name, patterns in HEADERS.items():
        for pattern in patterns:
            fitting = [at for at, word in enumerate(words) if re.search(pattern, word) and at not in columns.values()]
            if fitting:
                columns[name] = fitting[0]
                break
    return columns


def _columns(rows: Sequence[Sequence[Any]], where: str) -> tuple[int, dict[str, int]] | None:
    """The first row of data, and the place of each column but the date's. None if the rows hold no id."""
    first = next((at for at, row in enumerate(rows[:HEADER_WITHIN]) if any(map(_id_in, row))), None)
    if first is None:
        return None
    ids = [at for at, cell in enumerate(rows[first]) if _id_in(cell)]
    for above in range(first - 1, -1, -1):
        columns = _named_columns(rows[above])
        if columns.get("id") in ids:
            return above + 1, columns
    # With no header to go by, a cell of digits alone is more likely a number than an id.
    ids = [at for at in ids if not _id_in(rows[first][at]).isdecimal()] or ids
    if len(ids) > 1:
        raise Invalid(f"{where} {first + 1} has several ids. Head the column to check with Commit or SHA.")
    for number, row in enumerate(rows[:first], 1):
        if LIKE_ENTRY.match(" ".join(map(_cell, row))):
            raise Invalid(f"{where} {number} is not laid out like the rest. Give one commit id a line, or a CSV file.")
    dated = next((at for at, cell in enumerate(rows[first]) if _is_date(cell)), None)
    if dated is None:
        return first, {"id": ids[0]}
    # A dated row just above is data whose id is unreadable, and must not be passed over as a title.
    while first and len(rows[first - 1]) == len(rows[first]) and _is_date(rows[first - 1][dated]):
        first -= 1
    return first, {"id": ids[0]}


def _table(rows: Sequence[Sequence[Any]], where: str, date_column: str) -> Iterator[RawEntry]:
    """Reads the rows of a CSV file or a sheet. `where` starts a message about one of them."""
    layout = _columns(rows, where)
    if not layout:
        return
    start, columns = layout
    header = rows[start - 1] if start else []
    entries = [row for row in rows[start:] if len(row) > columns["id"] and _id_in(row[columns["id"]])]
    dated = _date_column(header, entries, columns.values(), date_column)
    if dated is not None:
        columns["at"] = dated
    for number, row in enumerate(rows[start:], start + 1):
        cells = {name: row[at] if at < len(row) else "" for name, at in columns.items()}
        if commit := _id_in(cells["id"]):
            author = _cell(cells.get("author", ""))
            title = _cell(cells.get("title", ""))
            yield RawEntry(f"{where} {number}", commit, cells.get("at", ""), author, title)
        elif row != header and not NO_DATA.match("".join(map(_cell, row))):
            raise Invalid(
                f"{where} {number} has {_cell(cells['id'])[:80]!r} where a commit id of at least 7 hex digits "
                "belongs. If a spreadsheet made it a number, format the column as text and paste the ids again."
            )


def _delimited(text: str) -> list[list[str]]:
    """The text as rows, split by the separator under which most lines near the top show an id."""

    def split(part: str, separator: str) -> list[list[str]]:
        return list(csv.reader(io.StringIO(part, newline=None), delimiter=separator, skipinitialspace=True))

    try:
        separator = max(",;\t|", key=lambda s: sum(any(map(_id_in, row)) for row in split(text[:20_000], s)))
        return split(text, separator)
    except csv.Error as error:
        raise Invalid(f"The list is not readable as CSV: {error}.") from None


def _workbook(data: bytes, date_column: str) -> Iterator[RawEntry]:
    try:
        if data.startswith(b"PK") and sum(f.file_size for f in ZipFile(io.BytesIO(data)).infolist()) > LARGEST_SHEET:
            raise TooLarge(f"The workbook unpacks to over {LARGEST_SHEET >> 20} MB. Save the list as CSV.")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for name in workbook.sheet_names:
            yield from _table(
                workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False),
                f"Sheet {name}, row",
                date_column,
            )
    except (CalamineError, BadZipFile) as error:
        raise Invalid(f"The list is not a workbook that can be read: {error}.") from None


def _require_unicode(data: bytes) -> None:
    try:
        data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Invalid(
            f"The list is not in UTF-8, so its names would come out wrong: see line {line}. "
            "In Excel, save it as “CSV UTF-8” or as a workbook (.xlsx)."
        ) from None


def _entries(data: bytes, date_column: str) -> list[RawEntry]:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return list(_workbook(data, date_column))
    text = DECORATION.sub("", data.decode(json.detect_encoding(data), "replace")).replace("\xa0", " ")
    lines = [line.rstrip() for line in io.StringIO(text, newline=None)]
    if any(LONG_ENTRY.fullmatch(line) for line in lines[:HEADER_WITHIN]):
        entries = list(_long_log(lines))
        # A patch has the bytes of its files, in any encoding, and none of it is kept.
        if any("\N{REPLACEMENT CHARACTER}" in entry.author + entry.title for entry in entries):
            _require_unicode(data)
        return entries
    _require_unicode(data)
    return _short_log(lines) or list(_table(_delimited(text), "Line", date_column))


def _day_first(entries: list[RawEntry], order: str) -> bool:
    """Whether the day comes before the month. One date such as 25/03/2026 settles that, and so do dots."""
    numeric = [(entry, parts) for entry in entries if (parts := NUMERIC_DATE.match(_cell(entry.at)))]
    shown = {"day-first" for _, parts in numeric if int(parts[1]) > 12 or parts[2] == "."}
    shown |= {"month-first" for _, parts in numeric if int(parts[3]) > 12}
    orders = shown | {order} if order else shown
    if len(orders) > 1:
        raise Invalid("The list's dates do not all fit one order of day and month. Write them as 2026-03-25.")
    unsure = next((entry for entry, parts in numeric if int(parts[1]) != int(parts[3])), None)
    if unsure and not orders:
        raise Invalid(
            f"{unsure.where}: {_cell(unsure.at)!r} could have the day or the month first. "
            "Choose the date order (--date-order), or write dates as 2026-03-25."
        )
    return orders == {"day-first"}


def _spelled_moment(spelled: str, day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", spelled):
        return SPREADSHEET_EPOCH + timedelta(days=float(spelled.replace(",", ".")))
    if epoch := re.fullmatch(r"(\d{10})(\d{3}| [+-]\d{4})?", spelled):
        return datetime.fromtimestamp(int(epoch[1]), UTC)
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(spelled)
    with contextlib.suppress(ValueError):
        return datetime.strptime(spelled, "%a %b %d %H:%M:%S %Y %z")  # git's own, and much quicker than dateutil
    # dateutil fills in what is missing, so a date is full only if two defaults give the same result.
    # It also reads GMT+2 as two hours behind.
    one, other = (
        dates.parse(
            re.sub(r"(?:GMT|UTC)(?=[+-])", "", spelled),
            default=datetime(year, year % 10, year % 10),  # noqa: DTZ001
            dayfirst=day_first and bool(NUMERIC_DATE.match(spelled)),
            tzinfos=lambda name, offset: ZONES[name] * 3600 if name and offset is None else offset,
        )
        for year in (2001, 2002)
    )
    if one != other:
        raise ValueError(spelled)
    return one


def _moment(entry: RawEntry, day_first: bool) -> datetime | None:
    spelled = _cell(entry.at)
    if not spelled:
        return None
    try:
        at = _spelled_moment(spelled, day_first)
        return at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    except (ValueError, OverflowError, KeyError):
        raise Invalid(f"{entry.where}: {spelled[:80]!r} is not a full date. Write it as 2026-03-25.") from None


def read_commit_list(data: bytes, date_order: str = "", date_column: str = "") -> list[ListedCommit]:
    """Every entry, in the list's order. A time with no zone is UTC."""
    if len(data) > LARGEST_LIST:
        raise TooLarge(f"The list is over the limit of {LARGEST_LIST >> 20} MB. `git log --format=%H,%cI` is shorter.")
    entries = _entries(data, date_column.strip())
    if not entries:
        raise Invalid(
            "The list holds no commit ids. Give `git log` output, or a CSV or XLSX file with a column of them."
        )
    day_first = _day_first(entries, date_order)
    return [
        ListedCommit(entry.id.lower(), _moment(entry, day_first), storable(entry.author), storable(entry.title))
        for entry in entries
    ]
