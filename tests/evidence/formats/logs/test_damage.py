"""Real files are damaged, and new releases add rows."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidence.explorer.blocks import blocks_of
from evidence.explorer.timeline import Timeline
from evidence.formats.logs.events import EventKind
from evidence.formats.logs.readers import read_log
from tests.log_samples import ANSWERED, ASKED, SAMPLES, WITHOUT_PROMPT, claude_row, lines

BY_LINE = [layout for layout, rows in SAMPLES.items() if len(rows) > 1]
FILES = [lines(*rows) for rows in SAMPLES.values()] + [
    json.dumps(rows[0], indent=1).encode() for rows in SAMPLES.values()
]


def story(data):
    session = read_log(data)
    told = [(event.kind, event.text, event.tool) for event in session.events if event.kind != EventKind.UNREADABLE]
    return session.format, told, session.unreadable_records


@pytest.mark.parametrize("layout", SAMPLES)
@pytest.mark.parametrize(
    ("damage", "unreadable"),
    [
        pytest.param(lambda data: b"\xef\xbb\xbf" + data, 0, id="BOM"),
        pytest.param(lambda data: data.replace(b"\n", b"\n\xef\xbb\xbf"), 0, id="a BOM on every line"),
        pytest.param(lambda data: data.replace(b"\n", b"\r\n\r\n"), 0, id="CRLF and empty lines"),
        pytest.param(lambda data: data.replace(b"\n", b""), 0, id="all on one line"),
        pytest.param(lambda data: data + data[:30], 1, id="cut last line"),
        pytest.param(lambda data: data + bytes(4096), 1, id="trailing zeros"),
        pytest.param(lambda data: data.rstrip() + bytes(4096), 1, id="zeros for a line end"),
        pytest.param(lambda data: data[:30] + data, 1, id="half a record first"),
        pytest.param(lambda data: b'{"a":[{"b":1},{"c":"f() {} ' + b"{ " * 2000 + data, 1, id="half a record of code"),
        pytest.param(
            lambda data: b"".join(json.dumps(json.loads(row), indent=2).encode() + b"\n" for row in data.splitlines()),
            0,
            id="indented",
        ),
    ],
)
def test_every_whole_record_is_read_and_the_rest_counted(layout, damage, unreadable):
    clean = lines(*SAMPLES[layout])
    assert story(damage(clean)) == (*story(clean)[:2], unreadable)


@pytest.mark.parametrize("layout", BY_LINE)
def test_an_unknown_row_is_an_unknown_event(layout):
    row = {"type": "hologram", "hook_event_name": "Hologram", "new": [1]}
    session = read_log(lines(*SAMPLES[layout], row))
    assert [event.data for event in session.events if event.kind == EventKind.UNKNOWN] == [row]
    assert session.unreadable_records == 0


@pytest.mark.parametrize("layout", sorted(set(SAMPLES) - {"testigo", "otlp/vercel", *WITHOUT_PROMPT}))
@pytest.mark.parametrize(("written", "read"), [(rb"\u0000\ud83d", "\x00\ud83d"), ("\u2028".encode(), "\u2028")])
def test_odd_characters_are_kept(layout, written, read):
    data = lines(*SAMPLES[layout]).replace(ASKED.encode(), ASKED.encode() + written + b"!")
    _, told, unreadable = story(data)
    assert ((EventKind.PROMPT, f"{ASKED}{read}!", "") in told, unreadable) == (True, 0)


@pytest.mark.parametrize("layout", ["ape", "gemini-cli", "atif", "otlp/openinference"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_cut_document_is_read_up_to_the_cut(layout, indent):
    data = json.dumps(SAMPLES[layout][0], indent=indent).encode()
    found, told, _ = story(data)
    assert story(data[: data.index(ANSWERED.encode())]) == (found, told[:-1], 1)


@pytest.mark.parametrize("layout", SAMPLES)
def test_a_member_of_a_cut_record_is_no_record(layout):
    clean = lines(*SAMPLES[layout])
    for row in clean.splitlines():
        for cut in (row[: end + 1] for end in range(len(row) - 1) if row[end] == ord("}")):
            assert story(clean + cut) == story(cut + clean) == (*story(clean)[:2], 1)


def test_token_counts_may_be_text():
    row = claude_row("assistant", "Done.")
    row["message"]["usage"] = {"input_tokens": "5", "output_tokens": 2}
    assert read_log(lines(row)).tokens == 7


def test_events_keep_the_files_order_whatever_their_times():
    times = ["2026-03-02T00:00:00Z", None, "2026-03-01T00:00:00Z", "yesterday"]
    session = read_log(lines(*(claude_row("user", str(n), timestamp=at) for n, at in enumerate(times))))
    assert [event.text for event in session.events] == ["0", "1", "2", "3"]
    assert [at.day for at in session.period] == [1, 2]


def test_a_row_nested_too_deeply_costs_only_that_row():
    _, told, unreadable = story(lines(*SAMPLES["claude-code"]) + b'{"a":' + b"[" * 10**6 + b"]" * 10**6 + b"}")
    assert (len(told), unreadable) == (4, 1)


def assert_sound(data):
    session = read_log(data)
    events, timeline = session.events, Timeline(session)
    assert all(event.pair is None or events[event.pair].pair == position for position, event in enumerate(events))
    assert sorted(p for row in timeline.rows for p in timeline.positions(row)) == list(range(len(events)))
    assert session.unreadable_records == sum(event.kind == EventKind.UNREADABLE for event in events)
    assert all(isinstance(block.text, str) for event in events for block in blocks_of(event))
    assert all(isinstance(part, str) for component in session.components for part in component)
    return session


@st.composite
def cuts(draw):
    data = draw(st.sampled_from(FILES))
    return data, draw(st.integers(0, len(data)))


@settings(max_examples=400)
@given(cuts(), st.binary(max_size=4), cuts())
def test_no_cut_or_splice_crashes_a_reader(head, between, tail):
    assert_sound(head[0][: head[1]])
    assert_sound(head[0][: head[1]] + between + tail[0][tail[1] :])


@settings(max_examples=200)
@given(st.sampled_from([layout for layout in BY_LINE if layout != "gemini-cli-stream"]), st.data())  # it joins pieces
def test_half_a_record_never_costs_a_whole_one(layout, choices):
    rows = lines(*SAMPLES[layout]).splitlines(keepends=True)
    place = choices.draw(st.integers(0, len(rows) - 1))
    half = rows[place][: choices.draw(st.integers(1, len(rows[place]) - 2))]
    _, told, unreadable = story(b"".join([*rows[:place], half, *rows[place:]]))
    assert (told, unreadable) == (story(b"".join(rows))[1], 1)


def with_one_value_replaced(value, other):
    yield other
    if isinstance(value, dict):
        for key, member in value.items():
            yield from (value | {key: changed} for changed in with_one_value_replaced(member, other))
    elif isinstance(value, list):
        for n, member in enumerate(value):
            yield from ([*value[:n], changed, *value[n + 1 :]] for changed in with_one_value_replaced(member, other))


@pytest.mark.parametrize("layout", SAMPLES)
def test_no_value_of_the_wrong_type_crashes_a_reader(layout):
    for other in (None, True, -1e300, "\ud800", [[]], {"a": {}}):
        for rows in list(with_one_value_replaced(SAMPLES[layout], other))[1:]:
            assert_sound(lines(*rows))
