"""Cutting a large log's timeline into parts that can be loaded one by one. It runs in a budget helper."""

import pickle
from typing import Any

import msgspec

from apeportal.core.budget import room_to_pickle
from evidence.explorer.timeline import Timeline
from evidence.formats.logs.readers import read_log

BYTES_PER_PART = 2 * 2**20
# Stands for the record behind an event. Most of a log's bytes are those, and they are shown only on request.
NOT_KEPT = "not kept"


def _packed(name: str, head: object, things: list[Any], size: int) -> dict[str, bytes]:
    """Under the name, the head and how many things a part has. Under "NAME 0" and on, those parts."""
    in_part = max(len(things) * BYTES_PER_PART // size, 1)
    parts = {f"{name} {start // in_part}": things[start : start + in_part] for start in range(0, len(things), in_part)}
    with room_to_pickle():
        return {key: pickle.dumps(part) for key, part in (parts | {name: (head, in_part)}).items()}


def pack_events(data: bytes) -> dict[str, bytes]:
    """The timeline without its events, and then those."""
    timeline = Timeline(read_log(data))
    events = timeline.session.events
    timeline.session = msgspec.structs.replace(timeline.session, events=[], calls={}, waiting={}, source=None)
    for event in events:
        event.source = None if event.source is None else NOT_KEPT
    return _packed("events", timeline, events, len(data))


def pack_records(data: bytes) -> dict[str, bytes]:
    """For each event the number of the record behind it, and then those records. Many events can share one."""
    events = read_log(data).events
    records = {id(event.source): event.source for event in events}
    numbers = {identity: number for number, identity in enumerate(records)}
    return _packed("records", [numbers[id(event.source)] for event in events], list(records.values()), len(data))
