"""Stand-ins for readers and rules that go wrong on one log. They run in helper processes, which have no Django."""

import os
import signal
from unittest import mock

from evidence.findings import screening
from evidence.formats.logs import reading
from evidence.records import examining
from evidence.retention import detected

SPINS = "this log never ends"
GROWS = "this log takes a gigabyte"
KILLED = "this log's helper is killed"


def _misbehave(data):
    while SPINS.encode() in data:
        pass
    if GROWS.encode() in data:
        bytearray(2**30)
    if KILLED.encode() in data:
        os.kill(os.getpid(), signal.SIGKILL)


_hoarded = []


def hoard(data):
    """Keeps over half of the smallest budget of memory."""
    _hoarded.append(bytes(300 * 2**20))
    return len(_hoarded)


def costly_rules(data):
    _misbehave(data)
    return screening.screen_log(data)


def costly_upload(data):
    _misbehave(data)
    return examining.index_of(data)


def costly_import(entry, content, *rest):
    _misbehave(content if isinstance(content, bytes) else content.fetch(entry.path))
    return examining._examine_file(entry, content, *rest)


def crash_on_private(entry, content, *rest):
    if content == b"private":
        raise KeyError(content)
    return examining._examine_file(entry, content, *rest)


def import_with_no_readers(*arguments):
    with mock.patch.object(reading, "READERS", ()):
        return examining._examine_file(*arguments)


def rules_with_no_readers(data):
    with mock.patch.object(reading, "READERS", ()):
        return screening.screen_log(data)


def costly_detection(data):
    _misbehave(data)
    return detected.detect_in_log(data)
