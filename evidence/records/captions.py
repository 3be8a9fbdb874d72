"""What lists call a log: a session's first prompt, or a change's title.

A caption is log text. It is encrypted under a key in the log store, and both its row and its key go with its log.
It stands in the database so that a list, or a search of every caption, opens no log.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache, cached_property

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.apps import apps
from django.db import connection

from apeportal.db.bulk import as_array, copy_rows
from apeportal.db.prepared import ANY_ID, execute, execute_on_ids
from apeportal.errors import Unavailable
from apeportal.workspaces.models import Workspace
from evidence.findings.scanner import hide_secrets
from evidence.formats.changes import CHANGE_FORMAT
from evidence.formats.matching import fold
from evidence.records.caption_keys import CaptionKeys

NONCE = 12
READABLE = "JOIN records_log log ON log.id = caption.log_id AND log.state = 'present' AND NOT log.restricted"
SEALED = "caption.log_id, sealed, (SELECT uuid::text FROM workspaces_workspace WHERE id = caption.workspace_id)"
OF_LOGS = f"SELECT {SEALED} FROM records_caption caption {READABLE} WHERE caption.log_id = {ANY_ID}"
IN_PERIOD = """
SELECT log_id, sealed, (SELECT uuid::text FROM workspaces_workspace WHERE id = %(workspace)s)
  FROM records_caption WHERE log_id = ANY(ARRAY(
    SELECT id FROM records_log
     WHERE workspace_id = %(workspace)s AND dated_at >= %(since)s::timestamptz AND dated_at < %(until)s::timestamptz))
"""
STILL_READABLE = f"SELECT log.id FROM records_caption caption {READABLE} WHERE caption.log_id = {ANY_ID}"
# A change that only unverified evidence cites cannot rename a verified commit.
CITING_SUBJECTS = """
JOIN records_citation citation ON citation.log_id = caption.log_id AND citation.as_change
JOIN records_statement statement ON statement.id = citation.statement_id AND statement.kind = 'process'
JOIN records_about about ON about.statement_id = statement.id
JOIN records_subject subject ON subject.id = about.subject_id AND (statement.trust = 'verified' OR NOT subject.verified)
"""
OF_SUBJECTS = f"""
SELECT DISTINCT ON (subject.id) subject.id, {SEALED} FROM records_caption caption {READABLE} {CITING_SUBJECTS}
 WHERE about.subject_id = {ANY_ID} AND caption.of_change ORDER BY subject.id, statement.id
"""
SUBJECTS_OF = f"""
SELECT subject.id FROM records_caption caption {CITING_SUBJECTS} WHERE caption.log_id = {ANY_ID} AND caption.of_change
"""
FORGET = "DELETE FROM records_caption WHERE log_id = ANY(%(logs)s::bigint[])"


def _opened(rows: Iterable[Sequence]) -> Iterator[tuple[int, str]]:
    """Each log's id with its caption. One that was edited, or whose key is lost, waits for `reindex`."""
    keys_of = cache(CaptionKeys)
    for log_id, sealed, workspace in rows:
        try:
            cipher = AESGCM(keys_of(workspace).stored(log_id))
            yield log_id, cipher.decrypt(sealed[:NONCE], sealed[NONCE:], None).decode()
        except (InvalidTag, ValueError):
            continue


def save_captions(workspace: Workspace, captions: Sequence[tuple[int, str, str]]) -> None:
    """Replaces the captions of logs, each given as its id, format and caption. Call it under the write lock."""
    keys = CaptionKeys(str(workspace.uuid))
    rows = []
    for log_id, log_format, caption in captions:
        if caption:
            nonce = os.urandom(NONCE)
            sealed = nonce + AESGCM(keys.for_writing(log_id)).encrypt(nonce, caption.encode(errors="replace"), None)
            rows.append((workspace.pk, log_id, log_format == CHANGE_FORMAT, sealed))
    execute_on_ids(FORGET, logs=[log_id for log_id, _, _ in captions])
    if rows:
        copy_rows(apps.get_model("records.Caption"), ("workspace_id", "log_id", "of_change", "sealed"), rows)


def destroy_captions(workspace: Workspace, log_ids: list[int]) -> None:
    """Call it under the write lock, once the ledger lists these logs: no rollback brings a key back."""
    execute_on_ids(FORGET, logs=log_ids)
    CaptionKeys(str(workspace.uuid)).destroy(log_ids)


def captions_of(log_ids: Collection[int]) -> dict[int, str]:
    """By id, for those of the logs that may be read and have one. Secrets are not masked."""
    return dict(_opened(execute(OF_LOGS, [list(log_ids)]))) if log_ids else {}


def unless_store_is_away(read: Callable[[], dict[int, str]]) -> dict[int, str]:
    """A list does without captions while their keys are out of reach. A search must not."""
    try:
        return read()
    except Unavailable:
        return {}


def _holding(text: str, captions: Iterable[tuple[int, str]]) -> list[int]:
    term = fold(" ".join(text.split()))
    return [key for key, caption in captions if term in fold(caption)]


def logs_captioned(
    workspace_id: int, text: str, since: datetime | None, until: datetime | None, *, only_changes: bool = False
) -> list[int]:
    """The ids of the period's logs whose caption holds this text, whatever its case, and may be read.

    It decrypts each caption, since an index would outlive erasure.
    """
    period = {"workspace": workspace_id, "since": since or "-infinity", "until": until or "infinity"}
    with connection.cursor() as cursor:
        cursor.execute(IN_PERIOD + ("AND of_change" if only_changes else ""), period)
        found = _holding(text, _opened(cursor.fetchall()))
    return _ids(STILL_READABLE, found)


def subjects_changed_by(log_ids: list[int]) -> list[int]:
    """The ids of the subjects whose change is one of these logs."""
    return _ids(SUBJECTS_OF, log_ids)


def _ids(sql: str, log_ids: list[int]) -> list[int]:
    return execute(f"SELECT ARRAY({sql})", [as_array(log_ids)]).fetchall()[0][0] if log_ids else []


class ChangeTitles:
    """The titles of some subjects' changes. They are fetched together, when the first is asked for."""

    def __init__(self, subject_ids: Iterable[int]) -> None:
        self.subject_ids = list(subject_ids)

    @cached_property
    def _by_subject(self) -> dict[int, str]:
        rows = execute(OF_SUBJECTS, [as_array(self.subject_ids)]).fetchall()
        titles = dict(_opened(row[1:] for row in rows))
        return {subject_id: titles.get(log_id, "") for subject_id, log_id, *_ in rows}

    @cached_property
    def _shown(self) -> dict[int, str]:
        return unless_store_is_away(lambda: self._by_subject)

    def holding(self, text: str) -> list[int]:
        """The ids of the subjects that have this text in their change's title."""
        return _holding(text, self._by_subject.items())

    def of(self, subject_id: int) -> str:
        return hide_secrets(self._shown.get(subject_id, ""))
