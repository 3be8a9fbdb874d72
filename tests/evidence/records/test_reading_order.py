from evidence.formats.statements import Claims, Resource
from evidence.records import reading_order
from evidence.records.parse import Evidence, Examined
from evidence.registries.protocol import Entry

CITED = {
    "evidence/1": ["logs/c", "logs/a"],
    "evidence/2": ["logs/elsewhere"],
    "evidence/3": ["logs/a", "logs/d"],
    "evidence/4": ["logs/c"],
}


def examine(entries):
    for entry in entries:
        claims = Claims(logs=[Resource(path, {}) for path in CITED.get(entry.path, ())])
        yield Examined(entry, evidence=[Evidence(None, claims)] if claims.logs else [])


def test_each_file_is_read_once_and_evidence_follows_its_logs(monkeypatch):
    monkeypatch.setattr(reading_order, "MOST_WAITING", 3)
    entries = (Entry(path, "", 1) for path in ("logs/a", "logs/b", "logs/c", "logs/d", *CITED))
    assert [file.entry.path for file in reading_order.examine_in_order(entries, examine)] == [
        "logs/c",
        "logs/a",
        "evidence/1",
        "evidence/2",
        "logs/d",
        "evidence/3",
        "logs/b",
        "evidence/4",
    ]


def test_with_one_round_of_evidence_the_logs_that_nothing_cites_come_first():
    entries = (Entry(path, "", 1) for path in ("logs/c", "logs/d", "evidence/4"))
    order = [file.entry.path for file in reading_order.examine_in_order(entries, examine)]
    assert order == ["logs/d", "logs/c", "evidence/4"]
