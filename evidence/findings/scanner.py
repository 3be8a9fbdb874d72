"""The server's search for secrets: the quick patterns of `detection`, and the several hundred rules of Kingfisher.

Kingfisher is too large for the collector, and too slow to start for a hook. Only its scanner is used, which is offline.
Its validation and revocation would send what it finds to the providers.
"""

import functools
from typing import TYPE_CHECKING

from apeportal.core.budget import uncharged
from evidence.findings.detection import Detection, detect_secrets, masked, scannable, without_overlaps
from evidence.findings.personal_data import detect_personal_data

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

# No rule matches less, and most names and labels are shorter.
SHORTEST_TEXT = 16


@functools.cache
def _scanner() -> "Scanner":
    from kingfisher_sdk import Scanner  # most commands never scan

    with uncharged():
        return Scanner()


def _by_kingfisher(text: str) -> list[Detection]:
    if len(text) < SHORTEST_TEXT:
        return []
    # It would take text with many NULs for UTF-16, and give positions in what it decoded.
    findings = _scanner().scan(scannable(text).replace(b"\0", b" "))
    return [
        Detection(found.rule_id.partition(".")[2].removeprefix("secrets/"), place["start_offset"], place["end_offset"])
        for found in findings
        if found.visible and (place := found.location)
    ]


def scan_for_secrets(text: str) -> list[Detection]:
    """The secrets in order of position. Those that overlap become one, so that no part of either is left showing."""
    merged: list[Detection] = []
    for found in sorted([*detect_secrets(text), *_by_kingfisher(text)], key=lambda found: found.start):
        if merged and found.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, found.end))
        else:
            merged.append(found)
    return merged


def hide_secrets(text: str) -> str:
    return masked(text, scan_for_secrets(text))


def scan_for_sensitive(text: str) -> list[Detection]:
    """The secrets and personal data in the text, in order of position. Where two overlap, the secret wins."""
    return without_overlaps([*scan_for_secrets(text), *detect_personal_data(text)])
