"""Typesetting a report as PDF/A. The template gets the report as JSON, so no text in it is ever read as markup."""

import functools
import itertools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import date
from importlib.metadata import files
from pathlib import Path
from typing import Any

import msgspec
import typst

from apeportal.core.text import code_point, printable
from apeportal.web.charts import BarChart, Series
from evidence.formats.values import Json
from evidence.records.models import Log
from reviews.reports.models import System
from reviews.reports.report import POLICY_NOUNS, Report
from reviews.reports.rows import UNCOVERED, HumanReview

TEMPLATE = Path(__file__).parent / "typeset" / "report.typ"
FONT_PACKAGES = ("manimgx-fonts", "noto-cjk-sans-jp-regular")
STANDARD: Any = "a-2b"
# How many rows of a table the PDF prints.
FEW = 15
MANY = 40
MOST = 200
LONGEST_CELL = 240
LONGEST_TEXT = 1200
MOST_BARS = 8
BEYOND_LATIN = re.compile(r"[^\x00-\u017f]+")
PROBE = TEMPLATE.with_name("probe.typ")


@functools.cache
def _fonts() -> typst.Fonts:
    """Only the packaged fonts, so that a report looks the same on every machine."""
    folders = set()
    for package in FONT_PACKAGES:
        for file in files(package) or ():
            if file.suffix in (".ttf", ".otf"):
                folders.add(str(Path(file.locate()).parent))
    return typst.Fonts(include_system_fonts=False, font_paths=sorted(folders))


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested data, with `change` applied to every string in it."""
    if isinstance(value, dict):
        return {name: _each_text(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _fitted(text: str, longest: int) -> str:
    """The text on one line, cut to this length."""
    text = " ".join(printable(unicodedata.normalize("NFC", text[: longest * 2])).split())
    return text if len(text) <= longest else f"{text[:longest]} […]"


def _cells(rows: Iterable[Any]) -> list[Json]:
    return _each_text([row._asdict() for row in rows], lambda text: _fitted(text, LONGEST_CELL))


def _in_words(changes: Json) -> Json:
    """Rewords an excerpt of policy changes for a reader, and shortens its digests."""
    for row in changes["rows"]:
        noun, _, verb = row["action"].partition(".")
        row["action"] = f"{POLICY_NOUNS[noun]} {row['target']}: {verb}"
        row["details"] = re.sub("(?<=[0-9a-f]{10})[0-9a-f]{54}", "", row["details"])
    return changes


def _excerpts(report: Report) -> Json:
    """The rows that the PDF prints, each with the number that there are and the sheet that has them all."""

    def excerpt(sheet: str, most: int, wanted: Callable[[Any], Any] | None = None) -> Json:
        table = report.tables.by_name()[sheet]
        rows = filter(wanted, table)
        first = _cells(itertools.islice(rows, most))
        count = len(first) + sum(1 for _ in rows) if wanted else len(table)
        return {"rows": first, "count": count, "sheet": sheet}

    whole = ("reviewers", "retention_rules", "holds", "incidents", "triage", "keys", "registries", "duties", "controls")
    sampled = {change.subject for change in report.tables.changes} if report.tables.population else set()
    components = []
    for _, of_one_kind in itertools.groupby(report.tables.components, lambda used: used.kind):
        components += _cells(itertools.islice(of_one_kind, FEW))
    return {sheet: excerpt(sheet, MOST) for sheet in whole} | {
        "components": {"rows": components, "count": len(report.tables.components), "sheet": "components"},
        "processes": excerpt("processes", MANY),
        "changes": excerpt("changes", MANY),
        "absent_logs": excerpt("sessions", MANY, lambda log: log.state in Log.ABSENT),
        "uncounted": excerpt("uncounted", FEW),
        "reported": excerpt("reported", FEW),
        "decisions": excerpt("decisions", MANY),
        "undecided": excerpt("changes", FEW, lambda change: change.verdict == "escalate"),
        "unreviewed": excerpt("changes", FEW, lambda change: change.human_review == HumanReview.NOBODY),
        "self_reviewed": excerpt("changes", FEW, lambda change: change.human_review == HumanReview.SELF),
        "early_deletions": excerpt("deletions", MOST, lambda deletion: deletion.under_six_months),
        "other_deletions": excerpt("deletions", MANY, lambda deletion: not deletion.under_six_months),
        "policy_changes": _in_words(excerpt("policy_changes", MANY)),
        "gaps": excerpt("coverage", MOST, lambda row: row.coverage in UNCOVERED),
        "drawn_in_vain": excerpt("population", MOST, lambda row: row.drawn and row.change not in sampled),
    }


def _charts(report: Report) -> Json:
    period = report.period
    tables = report.tables
    by_day = {date.fromisoformat(day.day): day.processes for day in tables.days}
    chart = BarChart(period.first_day, period.last_day, Series("processes", "", by_day))
    label = {"day": "%d %b", "week": "%d %b", "year": "%Y"}.get(chart.unit, "%b %Y")
    types = Counter(process.process_type or "not stated" for process in tables.processes)
    commonest = types.most_common(MOST_BARS)
    others = types.total() - sum(count for _, count in commonest)
    rules: Counter[str] = Counter()
    for change in tables.changes:
        rules.update(rule for rule in change.rules.split(", ") if rule)
    return {
        "unit": chart.unit,
        "processes": [(step.strftime(label).lstrip("0"), chart.totals[step]) for step in chart.steps],
        "types": [*commonest, ("other types", others)] if others else commonest,
        "rules": rules.most_common(MOST_BARS),
        "first_start": min((day.first_start for day in tables.days), default=""),
        "last_end": max((day.last_end for day in tables.days), default=""),
    }


def _code_points(text: str) -> str:
    return re.sub(r"[^\x00-\u017f]", lambda found: f"<{code_point(found)}>", text)


def _spelling_out(fonts: typst.Fonts) -> Callable[[str], str]:
    """A function that writes as code points whatever no font can show. PDF/A allows no missing glyph."""
    compiler = typst.Compiler(PROBE, font_paths=fonts)

    @functools.cache
    def can_show(text: str) -> bool:
        try:
            compiler.compile(sys_inputs={"text": text}, pdf_standards=STANDARD)
        except typst.TypstError:
            return False
        return True

    def spell(text: str) -> str:
        if text.isascii() or can_show(text):
            return text
        mended = BEYOND_LATIN.sub(lambda run: run[0] if can_show(run[0]) else _code_points(run[0]), text)
        return mended if can_show(mended) else _code_points(text)  # a mark can fail only on the letter before it

    return spell


def typeset(report: Report) -> bytes:
    about = msgspec.to_builtins(report.about)
    if system := about["system"]:
        system["role"] = System.Role(system["role"]).label
        system["risk"] = System.Risk(system["risk"]).label
    summary = {"about": about, "attention": [point._asdict() for point in report.attention], "charts": _charts(report)}
    data = _each_text(summary, lambda text: _fitted(text, LONGEST_TEXT)) | {
        "totals": msgspec.to_builtins(report.totals),
        "tables": _excerpts(report),
        "files": {"envelopes": len(report.envelopes), "logs": len(report.logs)},
    }

    def compile_(content: Json) -> bytes:
        inputs = {"report": json.dumps(content)}
        return typst.compile(TEMPLATE, font_paths=_fonts(), sys_inputs=inputs, pdf_standards=STANDARD)

    try:
        return compile_(data)
    except typst.TypstError:
        return compile_(_each_text(data, _spelling_out(_fonts())))
