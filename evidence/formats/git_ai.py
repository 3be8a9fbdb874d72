"""git-ai's authorship notes (`authorship/3.0.0`), which say who wrote a commit's lines. They are claims."""

import re
from collections import defaultdict

from evidence.formats.changes import Claim
from evidence.formats.json_records import read_records
from evidence.formats.values import Json, mapping, text

NOTES_REF = "refs/notes/ai"
ENTRY = re.compile(r"  (\S+) ([\d,-]+)")
LINES = re.compile(r"([1-9]\d{0,8})(?:-([1-9]\d{0,8}))?")
LONGEST_NAME = 100
MOST_CLAIMS = 50_000


def _claimant(key: str, metadata: Json) -> Claim:
    """A person's name is left out, and so is the transcript that old notes hold."""
    if key.startswith("h_"):
        return Claim(0, 0, "person")
    records = mapping(metadata.get("sessions" if key.startswith("s_") else "prompts"))
    agent = mapping(mapping(records.get(key.partition("::")[0])).get("agent_id"))
    tool, model = (text(agent.get(name))[:LONGEST_NAME] for name in ("tool", "model"))
    return Claim(0, 0, "agent", tool, model)


def read_note(note: str) -> dict[str, list[Claim]]:
    """By path. A note of another kind, and any line that cannot be read, claims nothing."""
    listing, _, rest = f"\n{note}".replace("\r\n", "\n").partition("\n---\n")
    records = read_records(rest.encode(errors="replace"))
    metadata = mapping(records[0].value) if records else {}
    if not text(metadata.get("schema_version")).startswith("authorship/3."):
        return {}
    found = defaultdict(list)
    path = ""
    room = MOST_CLAIMS
    for line in listing.split("\n"):
        if not line.startswith(" "):
            path = line.removeprefix('"').removesuffix('"')
        elif entry := ENTRY.fullmatch(line):
            who = _claimant(entry[1], metadata)
            for lines in filter(None, map(LINES.fullmatch, entry[2].split(",")[:room])):
                start, end = int(lines[1]), int(lines[2] or lines[1])
                if start <= end:
                    found[path].append(Claim(start, end, who.by, who.tool, who.model))
                    room -= 1
    return dict(found)
