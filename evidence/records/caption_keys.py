"""Each caption's own key. It is in the log store, so no copy of the database reveals the caption of a deleted log.

A sheet has a random key for each of a run of log ids, so a search reads few files. Deleting a log overwrites its key.
"""

import os
from collections import defaultdict
from collections.abc import Collection

from apeportal.storage import store
from apeportal.storage.cipher import KEY_LENGTH

KEYS_PER_SHEET = 2048
SHEET_LENGTH = KEYS_PER_SHEET * KEY_LENGTH


def _place(log_id: int) -> slice:
    start = log_id % KEYS_PER_SHEET * KEY_LENGTH
    return slice(start, start + KEY_LENGTH)


class CaptionKeys:
    """Those of the workspace with this uuid, for one use. Whatever writes must hold the write lock."""

    def __init__(self, workspace: str) -> None:
        self._folder = f"captions/{workspace}"
        self._sheets: dict[int, bytes] = {}

    def _sheet(self, number: int) -> bytes:
        if number not in self._sheets:
            try:
                with store.reaching():
                    self._sheets[number] = store.read(f"{self._folder}/{number}")
            except FileNotFoundError:
                self._sheets[number] = b""
        return self._sheets[number]

    def _save(self, number: int, sheet: bytes) -> None:
        store.overwrite(f"{self._folder}/{number}", sheet)
        self._sheets[number] = sheet

    def stored(self, log_id: int) -> bytes:
        """Empty if its sheet is lost."""
        return self._sheet(log_id // KEYS_PER_SHEET)[_place(log_id)]

    def for_writing(self, log_id: int) -> bytes:
        number = log_id // KEYS_PER_SHEET
        sheet = self._sheet(number)
        if len(sheet) < SHEET_LENGTH:
            self._save(number, sheet + os.urandom(SHEET_LENGTH - len(sheet)))
        return self.stored(log_id)

    def destroy(self, log_ids: Collection[int]) -> None:
        """Random bytes take each key's place, since a restored database gives out the same ids again."""
        by_sheet = defaultdict(list)
        for log_id in filter(self.stored, log_ids):
            by_sheet[log_id // KEYS_PER_SHEET].append(log_id)
        for number, ids in by_sheet.items():
            sheet = bytearray(self._sheet(number))
            for log_id in ids:
                sheet[_place(log_id)] = os.urandom(KEY_LENGTH)
            self._save(number, bytes(sheet))
