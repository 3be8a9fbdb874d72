"""Real logs, against the facts that an independent script found in them."""

import json

from evidence.formats.logs.events import EventKind
from evidence.formats.logs.readers import read_log
from evidence.offline.log_summary import describe

# Where the readers see more than the manifest's script did.
MORE = {
    # A subagent's turns are relayed in progress rows.
    "claude-code/entire-agent-progress.jsonl": {
        "models": ["claude-haiku-4-5-20251001"],
        "tools": ["Grep"],
        "tool_calls": 5,
    },
    # A subagent's trajectory is embedded.
    "atif/phoenix-v17-embedded-subagents.json": {"models": ["gpt-4.1-mini"]},
}
# The line of entire-two-versions-broken-line.jsonl that the script could not parse is two whole records.
UNREADABLE = {"cursor-hooks/director-ide-3.12.17.jsonl": 1}


def logs(corpus):
    for entry in json.loads((corpus / "transcripts/manifest.json").read_text()):
        yield entry, read_log((corpus / "transcripts" / entry["path"]).read_bytes())


def test_inspect_agrees_with_the_manifest(corpus):
    expected, actual = {}, {}
    for entry, session in logs(corpus):
        path, found = entry["path"], describe(session)
        harness = next(iter(found["harnesses"]), {})
        found |= {"harness_name": harness.get("name"), "harness_version": harness.get("version")}
        facts = {name: value for name, value in entry["facts"].items() if value is not None and name != "extra"}
        for name, more in MORE.get(path, {}).items():
            facts[name] = sorted(facts[name] + more) if isinstance(more, list) else facts[name] + more
        facts |= {"format": entry["format"], "unreadable_records": UNREADABLE.get(path, 0)}
        expected |= {(path, name): value for name, value in facts.items()}
        actual |= {(path, name): found[name] for name in facts}
    assert len(expected) > 100
    assert actual == expected


def test_every_row_of_a_real_log_is_of_a_known_type(corpus):
    events = [(entry["path"], event) for entry, session in logs(corpus) for event in session.events]
    assert {(path, event.label) for path, event in events if event.kind == EventKind.UNKNOWN} == {
        ("otlp/prism-openinference-smolagents.json", "agent.end_of_trace")  # the application's own span
    }


def test_every_example_of_the_ape_format_is_read(corpus):
    sessions = [read_log(path.read_bytes()) for path in corpus.glob("ape-examples/*/agentic-session-log*")]
    assert {(session.format, session.unreadable_records) for session in sessions} == {("ape", 0)}
    assert all(session.tool_calls for session in sessions)
