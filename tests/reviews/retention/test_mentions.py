"""A name is found, judged and redacted alike, however a log writes it."""

import html
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence.formats.logs.readers import read_log
from reviews.retention.erasure.mentions import MentionFinder
from reviews.retention.erasure.redaction import redact
from tests.reviews.retention.officers import mentioning, state

TERMS = ["JÜRGEN O'BRIEN", "Sean O\u2019Connor", "Zoë", "Ann Smith", "ann@example.com", "Иван Петров", "李明", "Strauß"]
FINDER = MentionFinder([*TERMS, "Müller", "+49 151 1234 5678"])


def log_of(text):
    return mentioning(text="").prompt(text).data


@pytest.mark.parametrize(
    "written",
    [
        "Sean%20O'Connor",
        "Sean+O%27Connor",
        "Sean%2520O%2527Connor",
        "Sean O&#039;Connor",
        "Sean O&apos;Connor",
        "Sean&nbsp;O&rsquo;Connor",
        "Sean O&amp;#x27;Connor",
        "Sean O''Connor",
        r"Sean O'\''Connor",
        r"Sean\ O\'Connor",
        "S%65an O'Connor",
        "Sean O'Con\u00adnor",
        "Zo&euml;",
        "ZO&Euml;",
        "Zo%EB",
        "Zo=C3=AB",
        "Zo%u00EB",
        r"Zo\u{eb}",
        "Zoe\u0308",
        "Jürgen\xa0O\u2019Brien",
        "Ju%CC%88rgen%20O%27Brien",
        "J&#xFC;rgen O&#39;Brien",
        r"J\xfcrgen O'Brien",
        r"J\xc3\xbcrgen O'Brien",
        r"J\303\274rgen O'Brien",
        "Strau&szlig;",
        "Ann\nSmith",
        "Ann\r\n    # Smith",
        "Ann\n    12\tSmith",
        "Ann  Smith",
        "Ann</b> Smith",
        "Ann\x1b[m Smith",
        "ann%40example.com",
        "ann&#64;example&#46;com",
        quote("иван ПЕТРОВ"),
    ],
)
def test_a_name_is_found_once_and_redacted_however_it_is_written(written):
    data = log_of(f"<{written}>")
    found = FINDER.search(data)
    assert (found.count, found.closest) == (1, "mention")
    assert read_log(redact(data, TERMS)).events[-1].text == "<[redacted]>"


ENCODINGS = [
    quote,
    quote_plus,
    html.escape,
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
    lambda text: json.dumps(text)[1:-1],
    lambda text: repr(text.encode() + b'"')[2:-2],
]


@given(st.sampled_from(TERMS), st.lists(st.sampled_from(ENCODINGS), max_size=3))
def test_escapes_can_be_nested_in_any_order(term, encodings):
    text = term
    for encode in encodings:
        text = encode(text)
    data = log_of(f"<{text}>")
    assert FINDER.counts(data) == {term: 1}
    assert read_log(redact(data, TERMS)).events[-1].text == "<[redacted]>"


@pytest.mark.parametrize(
    ("text", "closest"),
    [
        ("Joann Smithson", "fragment"),
        ("Mary-Ann Smith", "fragment"),
        ("Ann Smith%C3%A9", "fragment"),
        ("jo.ann@example.com", "fragment"),
        ("ann@example.com.au", "fragment"),
        ("Write to ann@example.com.", "mention"),
        ("Dear%20Ann%20Smith%2C", "mention"),
        (r"Dear\nAnn Smith's friend", "mention"),
        (r"C:\new\Ann%20Smith_cv.pdf", "mention"),
        ("Joann Smithson and Ann Smith", "mention"),
        ("请给李明退款", "mention"),
        ("Herr Mueller", "variant"),
        ("Mr Muller", "variant"),
        ("MÃ¼ller", "variant"),
        ("Smith, Ann", "variant"),
        ("SMITH Ann", "variant"),
        ("/home/ann.smith/", "variant"),
        ("Sean OConnor", "variant"),
        ("tel:4915112345678", "variant"),
        ("Mullerstrasse", None),
        ("Ann met Smith", None),
    ],
)
def test_how_surely_a_match_is_the_person(text, closest):
    found = FINDER.search(log_of(text))
    assert (found and found.closest) == closest


def test_only_a_sure_match_is_erased_by_default(portal, officers):
    runs = sure, other, spelled = [mentioning(text=text) for text in ("Ann%20Smith", "Joann Smithson", "Smith, Ann")]
    portal.take(*(run.data for run in runs))
    done = officers.erase(mentions=["Ann Smith"])
    listed = {log["digest"]: (log["source"], log["choice"]) for log in done["logs"]}
    assert listed == {
        sure.digest: ("mention", "erase"),
        other.digest: ("fragment", "keep"),
        spelled.digest: ("variant", "keep"),
    }
    assert (done["state"], [state(run) for run in runs]) == ("done", ["erased", "present", "present"])


def test_an_export_leaves_out_names_that_only_resemble_the_persons(portal, officers):
    own = mentioning(text="Ann Smith called.").prompt("Joann Smithson owes us money.")
    portal.take(own.data, mentioning(text="Mary-Ann Smith is ill.").data)
    path = f"erasures/{officers.propose(mentions=['Ann Smith'], kind='access')}/export/"
    officers.first.post(path)
    export = officers.first.get(path).content.decode()
    assert [words in export for words in ("called", "money", "is ill")] == [True, False, False]
