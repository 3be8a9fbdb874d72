"""Tracing takes work in proportion to the change and the logs."""

from tests.growth import metering
from tests.growth.measure import is_linear

N = 20
# For each n, the texts that are written one after another, and the lines that the change adds.
SHAPES = {
    "one write": lambda n: (["\n".join(f"line {i}" for i in range(n))], [f"line {i}" for i in range(n)]),
    "one line, repeated": lambda n: (["the same line\n" * n] * 2, ["the same line"] * n),
    "many writes": lambda n: ([f"the line {i}" for i in range(n)], [f"the line {i}" for i in range(n)]),
    "nothing alike but the start": lambda n: ([f"call(a{i})" for i in range(n)], [f"call(b{i})" for i in range(n)]),
}


def test_work_grows_no_faster_than_the_input(monkeypatch):
    monkeypatch.setattr(metering, "PACKAGES", (*metering.PACKAGES, "evidence.attribution"))
    names = ("attribution.activity", "attribution.tracing", "formats.changes")
    meter, (activity, tracing, changes) = metering.metered(*(f"evidence.{name}" for name in names))
    for module in meter.modules:  # so that the smallest input is already past the limit
        if hasattr(module, "MOST_CANDIDATES"):
            module.MOST_CANDIDATES = 2

    def work(texts, added, kind, path):
        pieces = [
            activity.Piece(n, None, activity.WriteKind(kind), path, new=text, identity=b"%d" % n)
            for n, text in enumerate(texts)
        ]
        file = changes.File("a.py", hunks=[changes.Hunk(0, 1, "\n".join(f"+{line}" for line in added))])
        meter.work = 0
        tracing.trace(changes.Change("c", [], "t", "", files=[file]), [activity.Activity(pieces=pieces)])
        return meter.work

    costly = [
        (name, *way)
        for name, shape in SHAPES.items()
        for way in (("edit", "a.py"), ("write", "a.py"), ("append", "elsewhere.py"))
        if not is_linear(lambda n: work(*shape(n), *way), N, slack=1.3)  # noqa: B023
    ]
    assert costly == []
