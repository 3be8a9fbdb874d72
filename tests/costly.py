"""Stand-ins for readers and rules that go wrong on one log. They run in helper processes, which have no Django."""

import os
import signal
from unittest import mock

from evidence.findings import scan
from evidence.formats.logs import readers
from evidence.records import facts, pipeline
from reviews.retention import log_analysis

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


def costly_rules(data, *earlier):
    _misbehave(data)
    return scan.screen_log(data, *earlier)


def costly_upload(data):
    _misbehave(data)
    return facts.read_facts(data)


def costly_import(last, entry, content, *rest):
    _misbehave(content if isinstance(content, bytes) else content.fetch(entry.path))
    return pipeline._examine_file(last, entry, content, *rest)


def screen_for_ever(last):
    if last.session:
        _misbehave(SPINS.encode())


def crash_on_private(last, entry, content, *rest):
    if content == b"private":
        raise KeyError(content)
    return pipeline._examine_file(last, entry, content, *rest)


def import_with_no_readers(*arguments):
    with mock.patch.object(readers, "READERS", ()):
        return pipeline._examine_file(*arguments)


def rules_with_no_readers(data, *earlier):
    with mock.patch.object(readers, "READERS", ()):
        return scan.screen_log(data, *earlier)


def costly_detection(data, *earlier):
    _misbehave(data)
    return log_analysis.detect_in_log(data, *earlier)
