"""How many of each commit's added lines agents wrote, kept for the pages and records of releases."""

import time
from collections.abc import Collection

from apeportal.core.batching import batches
from apeportal.core.source import source_digest
from apeportal.db.sight import whole
from apeportal.workspaces.models import Workspace
from evidence.attribution.models import Share
from evidence.attribution.selectors import Authorship, best_authorship
from evidence.records.changes import changes_of
from evidence.records.models import Log, Subject
from evidence.records.selectors import dossiers

VERSION = source_digest("evidence/attribution", "evidence/findings", "evidence/formats")[:16]
SECONDS_FOR_SHARES = 3.0
SHARES_AT_ONCE = 200


def _is_restricted(found: Authorship) -> bool:
    return any(log.shown_state == "restricted" for log in found.sources)


def _counts(found: Authorship, stored: Share | None) -> tuple[int, int]:
    """The traced and the added lines. Both are 0 where there is no figure."""
    if _is_restricted(found) or any(log.state in Log.DELETED for log in found.sources):
        return (stored.agent, stored.added) if stored else (0, 0)  # neither changes a figure
    if not found.change or len(found.change.parents) > 1:  # a merge's lines are those of the commits that it brings
        return 0, 0
    counts = found.counts
    return (0, 0) if found.was_interrupted else counts


@whole()
def shares(
    workspace: Workspace, subjects: Collection[Subject], seconds: float = SECONDS_FOR_SHARES
) -> dict[int, Share]:
    """By subject id. Those that there is no time to work out are left out: ask again, and it goes on from there."""
    stored = {share.subject_id: share for share in Share.objects.of(workspace).filter(subject__in=subjects)}
    found = {
        subject.pk: share
        for subject in subjects
        if (share := stored.get(subject.pk)) and (share.revision, share.version) == (subject.revision, VERSION)
    }
    deadline = time.monotonic() + seconds
    lasting: list[Share] = []
    is_begun = False
    for batch in batches([subject for subject in subjects if subject.pk not in found], SHARES_AT_ONCE):
        changes = changes_of(workspace, batch)
        for dossier in dossiers(workspace, batch):
            if is_begun and time.monotonic() > deadline:
                break
            is_begun = True
            subject = dossier.subject
            one = best_authorship(dossier, changes[subject.pk], whole_range=False)
            share = Share(workspace=workspace, subject=subject, revision=subject.revision, version=VERSION)
            share.agent, share.added = _counts(one, stored.get(subject.pk))
            found[subject.pk] = share
            # The end of a restriction or an outage leaves the revision as it is, so this would never be made again.
            if not one.was_interrupted and not _is_restricted(one):
                lasting.append(share)
        if time.monotonic() > deadline:
            break
    lasting.sort(key=lambda share: share.subject_id)  # so that two askers cannot deadlock
    columns = ["revision", "version", "agent", "added"]
    Share.objects.bulk_create(lasting, update_conflicts=True, unique_fields=["subject"], update_fields=columns)
    return found
