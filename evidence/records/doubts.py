"""The files that an import took, but that are altered or unverified."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from apeportal.core.text import storable
from apeportal.workspaces.models import Workspace
from evidence.records.copies import VANISHED, stand_ins
from evidence.records.models import Log, Origin
from evidence.records.parse import Examined
from evidence.records.tally import lines_by_cause
from evidence.records.verification import ALTERED, Keyring

MOST_LINES = 50
MOST_OF_ONE_CAUSE = 10


@dataclass(frozen=True, order=True)
class Doubt:
    """A file that was imported, but is altered or unverified. Altered ones sort first."""

    status: str
    source: str
    reason: str


def doubtful_envelopes(workspace: Workspace, files: Sequence[Examined], new: Collection[str]) -> Iterator[Doubt]:
    """The envelopes in these files that are not verified. `new` has the digests of those that had not come before."""
    if not any(file.evidence for file in files):
        return
    keyring = Keyring(workspace)
    for file in files:
        for number, item in enumerate(file.evidence, 1):
            if cause := keyring.why_unverified(item.envelope, item.claims, is_new=item.envelope.digest in new):
                status, reason = cause
                which = f"Envelope {number}: " if len(file.evidence) > 1 else ""
                yield Doubt(status, storable(file.entry.path), which + reason)


def altered_logs(origin: Origin, paths: Collection[str]) -> Iterator[Doubt]:
    """Those of these files that are in the place of a log which evidence cites with other bytes."""
    altered = Log.objects.of(origin.workspace).filter(state=Log.State.ALTERED)
    digests = dict(altered.values_list("pk", "digest"))
    if not digests:
        return
    for log_id, copies in stand_ins(origin.workspace, altered).items():
        reason = (
            f"Evidence cites log {digests[log_id][:10]} by this name, but these are other bytes. Send the original."
        )
        for path in {copy.path for copy in copies if copy.origin_id == origin.pk and copy.stamp != VANISHED}:
            if path in paths:
                yield Doubt(ALTERED, path, reason)


def doubts_in_words(doubts: list[Doubt]) -> Iterator[str]:
    """A line for each file, unless many have one cause, as when their key is not trusted yet."""
    lines = lines_by_cause(((doubt.status, doubt.source, doubt.reason) for doubt in doubts), MOST_OF_ONE_CAUSE)
    yield from lines[:MOST_LINES]
    if len(lines) < len(doubts) or len(lines) > MOST_LINES:
        yield f"{len(doubts):,} in all are altered or unverified. --json lists them."
