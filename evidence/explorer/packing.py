"""Cutting a large log's timeline into parts that can be loaded one by one. It runs in a budget helper."""

import pickle

import msgspec

from apeportal.core.budget import room_to_pickle
from evidence.explorer.timeline import Timeline
from evidence.formats.logs.readers import read_log

BYTES_PER_PART = 2 * 2**20
# Stands for the record behind an event. Most of a log's bytes are those, and they are shown only on request.
NOT_KEPT = "not kept"


def pack_timeline(data: bytes) -> dict[str, bytes]:
    """By name: the timeline without its events, and each part of those."""
    timeline = Timeline(read_log(data))
    events = timeline.session.events
    timeline.session = msgspec.structs.replace(timeline.session, events=[], calls={}, waiting={}, source=None)
    for event in events:
        event.source = None if event.source is None else NOT_KEPT
    in_part = max(len(events) * BYTES_PER_PART // len(data), 1)
    parts = {f"events {start // in_part}": events[start : start + in_part] for start in range(0, len(events), in_part)}
    with room_to_pickle():
        return {name: pickle.dumps(part) for name, part in (parts | {"timeline": (timeline, in_part)}).items()}
