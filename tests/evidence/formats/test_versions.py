import pytest
from hypothesis import given
from hypothesis import strategies as st

from apeportal.errors import Invalid
from evidence.formats.osv import read_advisories, read_record
from evidence.formats.versions import read_range


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        (">=1.0.16,<2", "1.0.16 1.0.100 v1.10 1.0.16+build 1.0.16.1 1.5rc1", "1.0.9 1.0.16-beta.1 2.0.0 10.0"),
        (">= 1.0.16  < 2", "1.9", "2"),
        ("≥1.2", "1.2.0", "1.1"),
        ("1.0.16, 1.0.18", "1.0.16 1.0.18", "1.0.17"),
        ("==1.*", "1.0 1.99", "2.0 0.9"),
        ("^0.2.3", "0.2.9", "0.3.0 0.2.2"),
        ("~1.2.3", "1.2.9", "1.3.0"),
        ("~=1.2", "1.9", "2.0"),
        ("1.0 - 1.4", "1.0.0 1.4.9", "0.9 1.5.0"),
        ("1.0.0 - 1.4.0", "1.4.0", "1.4.1"),
        ("21", "21.0.0 21.5.0", "20.9 22"),
        ("==21", "21.0.0", "21.5.0"),
        ("<1.2 || >=2,!=2.1", "1.1 2.2", "1.5 2.1.0"),
        (">=2026.07.01", "2026.07.20-8cc9c0b", "2026.06.30-1a"),
        (">1.0.0-alpha.9", "1.0.0-alpha.10", "1.0.0-alpha.2"),
    ],
)
def test_ranges(text, inside, outside):
    holds = read_range(text).holds
    assert [version for version in f"{inside} {outside}".split() if holds(version)] == inside.split()
    assert {holds(version) for version in outside.split()} == {False}


@pytest.mark.parametrize("version", ["latest", "^1.2.3", "1.x", "8cc9c0b", "1.2 (build 7)", "", "9" * 5000])
def test_a_version_that_cannot_be_placed_is_neither_in_nor_out(version):
    assert read_range(">=1").holds(version) is None


@pytest.mark.parametrize(
    "text", ["latest", ">=", "=>1", "1.0.16 or later", "1 ||", "[1,2)", ">=1.x", "1.0.1-1.0.5", ">2,<=2", ","]
)
def test_a_range_that_cannot_be_read_is_refused_with_an_example(text):
    with pytest.raises(Invalid, match=r"`<1\.2 \|\| >=2`"):
        read_range(text)


@given(st.text("0123456789.<>=!^~*xv-|, a", max_size=12))
def test_any_text_is_a_range_or_refused(text):
    try:
        assert read_range(text).holds("1.2.3") in (True, False, None)
    except Invalid as refusal:
        assert ">=" in str(refusal)


def affected(ecosystem="npm", **entry):
    package = {"ecosystem": ecosystem, "name": "a"}
    return read_record({"id": "X-1", "affected": [{"package": package, **entry}]}).affected[0].versions


@given(st.sets(st.integers(1, 20), min_size=1, max_size=6), st.randoms(), st.sampled_from(["fixed", "last_affected"]))
def test_osv_events_in_any_order(points, random, closing):
    ordered = sorted(points)
    events = [{closing if at % 2 else "introduced": f"1.{point}.0"} for at, point in enumerate(ordered)]
    random.shuffle(events)
    versions = affected(ranges=[{"type": "SEMVER", "events": events}])
    for minor in range(22):
        passed = sum(minor >= point + (at % 2 and closing == "last_affected") for at, point in enumerate(ordered))
        assert versions.holds(f"1.{minor}.0") is bool(passed % 2)


def test_osv_ecosystem_order_limits_and_git():
    python = affected(
        "PyPI", ranges=[{"type": "ECOSYSTEM", "events": [{"introduced": "1.0"}, {"last_affected": "1.0"}]}]
    )
    assert [python.holds(version) for version in ("1.0rc1", "1.0.0", "1.0.post1")] == [False, True, False]
    limited = affected(ranges=[{"type": "SEMVER", "events": [{"introduced": "0"}, {"limit": "2.0.0"}]}])
    assert [limited.holds(version) for version in ("0.0.0-0", "2.0.0")] == [True, False]
    git = [{"type": "GIT", "events": [{"introduced": "0"}, {"fixed": "a" * 40}]}]
    assert (affected(ranges=git).holds("1.0.0"), affected().holds("1.0.0")) == (None, None)
    listed = affected(ranges=git, versions=["v1.0.0", "nightly"])
    assert [listed.holds(version) for version in ("1.0.0", "nightly", "1.0.1")] == [True, True, None]
    with pytest.raises(Invalid, match="One looks like"):
        affected(ranges=[{"type": "SEMVER", "events": [{"fixed": "1.0.0"}]}])


def test_a_pasted_record_may_be_fenced_and_a_flaw_is_placed():
    pasted = b'{"id": "X-1",\n"affected": [{"package": {"ecosystem": "Go.", "name": "a"}}]}'
    (record,) = read_advisories(b"```json\r\n%b\r\n```\r\n" % pasted)
    assert record.affected[0].package == "go:a"
    assert "line 2" in str(*read_advisories(pasted[:-1] + b",}"))


@pytest.mark.parametrize("step", [1, -1])
def test_a_version_that_ends_one_span_and_begins_the_next_is_affected(step):
    def affected(*events):
        ranges = [{"type": "SEMVER", "events": [dict([event.split()]) for event in events[::step]]}]
        record = read_record({"id": "X-1", "affected": [{"package": {"name": "a"}, "ranges": ranges}]})
        return list(filter(record.affected[0].versions.holds, ("1.5.0", "2.0.0", "2.0.5", "2.1.0")))

    assert affected("introduced 2.0.0", "fixed 2.1.0", "introduced 1.0.0", "fixed 2.0.0") == ["1.5.0", "2.0.0", "2.0.5"]
    assert affected("introduced 2.0.0", "fixed 2.0.0") == []
    assert affected("introduced 2.0.0", "last_affected 2.0.0") == ["2.0.0"]


def test_pre_releases_are_ordered_as_they_are_spelled():
    assert read_range("<1.0.0-alpha").holds("1.0.0-RC.1") is True
    assert read_range(">=V1.0.0-RC.1,<1.0.0-alpha").holds("1.0.0-rc.1") is False
