"""Which other files are altered copies of a log, and so go with it when it is erased.

Cited places match loosely, and harnesses give every session's file the same name. So standing at a log's cited place
does not by itself make a file a copy of it.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import place, same_place
from evidence.records.copies import VOUCHED_FOR, at_cited_places
from evidence.records.models import Citation, Copy, Envelope, Log

# A digest or a UUID, which no other session's file has in its name.
UNIQUE_NAME = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


@dataclass
class AlteredCopies:
    # For each log, the digests of copies that are not logs themselves, such as a garbled file.
    strays: dict[Log, set[str]] = field(default_factory=lambda: defaultdict(set))
    # The copies that are logs. False for one that may be another session's, or that has evidence of its own.
    logs: dict[Log, bool] = field(default_factory=dict)


def _has_unique_name(citation: Citation, copy: Copy) -> bool:
    shared = min(len(place(citation.uri)), len(place(copy.path)))
    return any(UNIQUE_NAME.search(step) for step in place(copy.path)[-shared:])


def _is_beside_evidence(citation: Citation, copy: Copy) -> bool:
    """Whether the file is at the very place that evidence in its own registry cites."""
    cited = place(citation.uri)
    path = place(copy.path)
    if "://" in citation.uri:
        cited = cited[-len(path) :]
    envelopes = Envelope.objects.filter(statement=citation.statement_id).values("digest")
    return cited == path and Copy.objects.filter(origin=copy.origin_id, digest__in=envelopes).exists()


def _candidates(workspace: Workspace, logs: Sequence[Log]) -> list[tuple[Log, Copy]]:
    """The files at each log's cited places, except in sources that have the log itself there."""
    rows = {log.pk: log for log in Log.objects.filter(pk__in=[log.pk for log in logs])}
    found = []
    for log_id, copies in at_cited_places(workspace, Log.objects.filter(pk__in=rows)).items():
        log = rows[log_id]
        sound = {copy.origin_id for copy in copies if copy.digest == log.digest}
        found += [(log, copy) for copy in copies if copy.origin_id not in sound]
    envelopes = Envelope.objects.of(workspace).filter(digest__in={copy.digest for _, copy in found})
    evidence = set(envelopes.values_list("digest", flat=True))
    return [(log, copy) for log, copy in found if copy.digest not in evidence]


def find_altered_copies(workspace: Workspace, logs: Sequence[Log]) -> AlteredCopies:
    """The files that stand at these logs' cited places with other bytes, and are taken for copies of them."""
    candidates = _candidates(workspace, logs)
    known = Log.objects.of(workspace).filter(digest__in={copy.digest for _, copy in candidates})
    others = {log.digest: log for log in known}
    citations = defaultdict(list)
    for citation in Citation.objects.filter(VOUCHED_FOR, log__in={log for log, _ in candidates}):
        citations[citation.log_id].append(citation)

    found = AlteredCopies()
    for log, copy in candidates:
        citing = [citation for citation in citations[log.pk] if same_place(citation.uri, copy.path)]
        other = others.get(copy.digest)
        same_session = other is not None and other.session_id == log.session_id
        if other and not same_session and other.claimed_id and log.claimed_id:
            continue  # the bytes say that it is another session
        is_certain = same_session or any(_has_unique_name(citation, copy) for citation in citing)
        if not is_certain and not any(_is_beside_evidence(citation, copy) for citation in citing):
            continue
        if other is None:
            found.strays[log].add(copy.digest)
        elif other.state not in Log.DELETED:
            found.logs[other] = found.logs.get(other, False) or (is_certain and not other.attested)
    return found
