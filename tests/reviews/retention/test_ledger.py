"""Every release must read the ledger that an earlier one wrote."""

import json
from datetime import UTC, datetime

import msgspec

from evidence.records.models import Log
from reviews.retention import ledger

DELETED_LOG = {
    "digest": "a" * 64,
    "state": "erased",
    "cause": "erasure",
    "ground": "GDPR Art. 17",
    "approvers": ["ada", "bo"],
    "under_floor": True,
    "strays": ["b" * 64],
    "named_in_path": True,
    "removes_copies": True,
    "session_mark": "0123456789abcdef",
    "opening_mark": "01234567",
    "opening_events": 2,
    "started_at": "2026-01-02T03:04:05Z",
}
ENTRY = {
    "at": "2026-09-01T00:00:00Z",
    "request": "11111111-1111-4111-8111-111111111111",
    "losses": [DELETED_LOG],
    "blobs": ["note"],
    "components": {"7": "89abcdef"},
    "log_columns": {"session_id": ["a" * 64]},
    "executions": ["22222222-2222-4222-8222-222222222222"],
    "ends_as": "incomplete",
    "record": "e30=",
}


def test_the_keys_of_an_entry_never_change():
    assert set(ledger.Entry.__struct_encode_fields__) == set(ENTRY)
    assert set(ledger.DeletedLog.__struct_encode_fields__) == set(DELETED_LOG)
    entry = msgspec.json.decode(json.dumps(ENTRY), type=ledger.Entry)
    assert json.loads(msgspec.json.encode(entry)) == ENTRY


def test_every_field_of_a_deleted_log_reaches_its_deletion_and_comes_back():
    deleted = msgspec.convert(DELETED_LOG, ledger.DeletedLog)
    deletion = deleted.to_deletion(Log(workspace_id=1, digest="a" * 64, state="erased"), None)
    assert deletion.started_at == datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert ledger.DeletedLog.of(deletion) == deleted
