"""Reading a log and applying the rules to it take work and memory in proportion to its size."""

import functools
import sys
import tracemalloc
import unicodedata

from evidence.findings.scan import findings_of
from evidence.formats import components, matching
from evidence.formats.logs.readers import FORMATS, UNKNOWN_FORMAT, read_log
from tests.growth import shapes
from tests.growth.measure import is_linear
from tests.growth.metering import PACKAGES, clear_caches, metered
from tests.log_samples import claude_row, lines, tool_result, tool_use

N = 10
SHAPES = shapes.SESSIONS | shapes.LOGS | shapes.SAMPLES
# Every function in these must run for some shape, so a new rule or reader fails here until it has one.
COVERED = (
    "evidence.findings",
    "evidence.formats.logs",
    "evidence.formats.packages",
    "evidence.formats.shell",
    "evidence.formats.json_records",
)
NOT_CALLED = {
    "evidence.findings.detection.placeholder",
    "evidence.findings.scan.screen_parsed",
    "evidence.formats.logs.change.first_diff_event",
    "evidence.findings.catalogue.in_words",
    "evidence.findings.writes.writes_of",
    "evidence.formats.json_records.refuse_oversize",
    "evidence.formats.logs.gemini.parent_in_path",
    "evidence.formats.logs.hooks.add_payload",
    "evidence.formats.logs.opencode.has_logins",
    "evidence.formats.logs.otlp_export.session_of",
    "evidence.formats.logs.side_files.wrapped",
    "evidence.formats.logs.side_files.opening",
    "evidence.formats.logs.side_files.opening_in",
    "evidence.formats.logs.events.period",
}


def test_work_grows_no_faster_than_the_log():
    names = ("findings.scan", "findings.detection", "findings.personal_data")
    meter, (scan, detection, personal_data) = metered(*(f"evidence.{name}" for name in names))
    scan.read_log = functools.cache(scan.read_log)

    def work(data):
        clear_caches(meter.modules)
        meter.work = 0
        scan.screen_log(data)
        text = scan.read_log(data).events[-1].text  # as screening has just read it
        detection.mask_secrets(text)
        personal_data.detect_personal_data(text)
        return meter.work

    def resumed_work(n):
        """A snapshot of n edits and a call that is still running, and then one that has its result."""
        edit = {"file_path": "a.py", "old_string": "x", "new_string": "{'a': 1}"}
        rows = [claude_row("assistant", tool_use("Bash", "t", command="cat tests/test_a.py"))]
        rows += [claude_row("user", tool_result("assert f(1)", "t"))]
        rows += [claude_row("assistant", tool_use("Edit", f"c{number}", **edit)) for number in range(n)]
        rows += [claude_row("user", tool_result("", f"c{number}")) for number in range(n)]
        rows += [claude_row("assistant", tool_use("Bash", "last", command="git commit"))]
        clear_caches(meter.modules)
        meter.work, screener = 0, scan.Screener()
        scan.screen_log(lines(*rows), screener)
        screener.shrink()
        scan.screen_log(lines(*rows, claude_row("user", tool_result("", "last"))), screener)
        return meter.work

    assert is_linear(resumed_work, N)
    costly = [name for name, shape in SHAPES.items() if not is_linear(lambda n: work(shape(n)), N)]  # noqa: B023
    assert costly == []
    assert {name for name in meter.unused if name.startswith(COVERED)} - NOT_CALLED == set()


def peak_memory(data):
    clear_caches([module for name, module in sys.modules.items() if name.startswith(PACKAGES)])
    tracemalloc.start()
    try:
        findings_of(read_log(data))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_grows_no_faster_than_the_log():
    costly = []
    for name, shape in (shapes.SESSIONS | shapes.LOGS).items():
        findings_of(read_log(shape(1)))  # loads what is imported on first use
        # A small log's objects come from free lists, which tracemalloc does not see. So a suspect gets a larger try.
        if all(peak_memory(shape(10 * n)) > 15 * peak_memory(shape(n)) for n in (N, 10 * N)):
            costly.append(name)
    assert costly == []


def test_every_format_has_a_sample_to_grow():
    assert {read_log(shape(2)).format for shape in (shapes.LOGS | shapes.SAMPLES).values()} >= set(FORMATS) - {
        UNKNOWN_FORMAT
    }


def test_a_long_run_of_combining_marks_is_normalised_in_parts(monkeypatch):
    """Sorting them is quadratic, and happens in C."""
    lengths = []
    normalize = unicodedata.normalize
    monkeypatch.setattr(unicodedata, "normalize", lambda form, text: lengths.append(len(text)) or normalize(form, text))
    name = "a" + "\u0301\u0316" * 5000
    assert len(components.fold(name)) == len(matching.fold(name)) == 10_000
    assert max(lengths) < 600
    assert matching.fold("E\u0301" * 5000) == "é" * 5000
