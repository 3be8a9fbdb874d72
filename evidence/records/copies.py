"""What is known of the files at each origin, and what that says about logs that are cited but not stored."""

from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from django.db.models import Exists, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.functions import Concat
from django.utils.crypto import salted_hmac

from apeportal.core.text import storable
from apeportal.db.bulk import new_row, save_many
from apeportal.workspaces.models import Workspace
from evidence.findings.names import as_id
from evidence.formats.addresses import place, same_place
from evidence.formats.logs.places import session_of_side_file
from evidence.records.models import ERASED, Citation, Copy, Log, Origin, Statement
from evidence.records.parse import Examined
from evidence.records.revisions import revise

UPLOADS = "upload:"
# Stamps that no file has. A vanished file keeps its row, as a versioned store may still hold its bytes.
VANISHED = "vanished"
TO_BE_READ_AGAIN = "read again"
# Anyone can write an unsigned envelope, so its word on where a log is must never get another file deleted.
VOUCHED_FOR = ~Q(statement__trust=Statement.Trust.UNVERIFIED)
# The citations that say best where a log is: the verified ones or, if it has none, any.
BEST_KNOWN = Q(statement__trust=Statement.Trust.VERIFIED) | Q(log__attested=False)


def _last_step(address: str) -> str:
    return "".join(place(address)[-1:])


def hidden_path(path: str) -> str:
    """A keyed hash that is stored in place of an erased log's path, which may name the person."""
    return ERASED + salted_hmac("evidence.records.copies", storable(path), algorithm="sha256").hexdigest()[:32]


def erased_among(workspace_id: int, files: Sequence[Examined]) -> set[str]:
    """The digests of those files that are logs which a person's request has removed."""
    logs = Log.objects.filter(workspace_id=workspace_id, digest__among=[file.digest for file in files])
    return set(logs.filter(state__in=(Log.State.ERASED, Log.State.REDACTED)).values_list("digest", flat=True))


def note_copies(origin: Origin, files: Sequence[Examined]) -> None:
    """Records what each of these files at the origin now holds. Call it under the write lock."""
    latest = {storable(file.entry.path): file for file in files}
    ids = dict(origin.copies.filter(path__among=latest).values_list("path", "pk"))
    erased = erased_among(origin.workspace_id, files)
    if to_hide := [path for path, file in latest.items() if file.digest in erased and path not in ids]:
        hidden = {hidden_path(path): latest.pop(path) for path in to_hide}
        ids.update(origin.copies.filter(path__among=hidden).values_list("path", "pk"))
        latest.update(hidden)
    copies = []
    for path, file in latest.items():
        if not file.digest and path in ids:
            continue  # a failed fetch says nothing of what was there before
        copy = new_row(
            Copy,
            id=ids.get(path),
            workspace_id=origin.workspace_id,
            origin_id=origin.pk,
            path=path,
            name="" if origin.url == UPLOADS else _last_step(path),  # an upload is at no cited place
            stamp=file.entry.stamp,
            digest=file.digest,
            envelopes=len(file.evidence),
            refusal=storable(" ".join(file.refusals[:10])),
        )
        copies.append(copy)
    save_many(copies)


def sharing_side_files(workspace: Workspace, logs: Sequence[Log]) -> dict[Log, set[Log]]:
    """For the side files among these that other sessions wrote too, byte for byte: those sessions' own logs.

    Equal bytes are one log, which is in the first session. Only the places of its copies tell of the others.
    """
    loose = {log.digest: log for log in logs if log.is_loose}
    if not loose:
        return {}
    by_session_id = defaultdict(set)
    copies = Copy.objects.of(workspace).filter(digest__among=loose)
    for digest, url, path in copies.values_list("digest", "origin__url", "path"):
        folder = unquote(url)
        session_id = as_id(session_of_side_file(f"{folder}/{path}") or session_of_side_file(folder))  # or a lone file
        if session_id not in ("", loose[digest].parent_id):
            by_session_id[session_id].add(loose[digest])
    found = defaultdict(set)
    for other in Log.objects.of(workspace).filter(claimed_id__in=by_session_id).exclude(claimed_id=""):
        for log in by_session_id[other.claimed_id]:
            if other.session_id != log.session_id:
                found[log].add(other)
    return dict(found)


def side_files_elsewhere(workspace: Workspace, logs: QuerySet[Log]) -> dict[Log, set[int]]:
    """The stored side files that these logs' sessions wrote too, though another has them: each with those sessions."""
    sessions = set(logs.values_list("session", flat=True))
    loose = Log.objects.of(workspace).filter(is_loose=True, state=Log.State.PRESENT).exclude(parent_id="")
    copies = Copy.objects.of(workspace).filter(digest=OuterRef("digest"))
    own_folder = Concat(OuterRef("parent_id"), Value("/"), output_field=TextField())
    in_other_folders = loose.filter(Exists(copies.exclude(path__contains=own_folder)))
    found = {
        side_file: sessions.intersection(log.session_id for log in others)
        for side_file, others in sharing_side_files(workspace, list(in_other_folders)).items()
    }
    return {side_file: writers for side_file, writers in found.items() if writers}


def at_cited_places(workspace: Workspace, logs: QuerySet[Log], citations: Q = VOUCHED_FOR) -> dict[int, list[Copy]]:
    """By log id, the files that stand where evidence says that the log is."""
    cited = list(Citation.objects.of(workspace).filter(citations, log__in=logs).values_list("log_id", "uri"))
    by_name = defaultdict(list)
    found: dict[int, list[Copy]] = defaultdict(list)
    copies = Copy.objects.of(workspace).exclude(digest="").select_related("origin")
    for copy in copies.filter(name__in={_last_step(uri) for _, uri in cited} - {""}):
        by_name[copy.name].append(copy)
    for log_id, uri in cited:
        found[log_id] += [copy for copy in by_name[_last_step(uri)] if same_place(uri, copy.path)]
    return {log_id: copies for log_id, copies in found.items() if copies}


def stand_ins(workspace: Workspace, logs: QuerySet[Log]) -> dict[int, list[Copy]]:
    """By log id, the files at its cited places, and the uploads of the cited name that no evidence cites.

    A name alone says too little to delete a file by, so `at_cited_places` leaves uploads out.
    """
    found = at_cited_places(workspace, logs, BEST_KNOWN)
    citations = Citation.objects.of(workspace)
    cited_as = defaultdict(set)
    for log_id, uri in citations.filter(BEST_KNOWN, log__in=logs).values_list("log_id", "uri"):
        cited_as[storable(_last_step(uri))].add(log_id)
    if not cited_as:
        return found
    uploads = Copy.objects.of(workspace).filter(origin__url=UPLOADS, path__among=cited_as, envelopes=0)
    is_cited = Exists(citations.filter(log__workspace=workspace, log__digest=OuterRef("digest")))
    for copy in uploads.exclude(digest="").exclude(is_cited):
        for log_id in cited_as[copy.path]:
            found.setdefault(log_id, []).append(copy)
    return found


def mark_altered(workspace: Workspace, logs: QuerySet[Log]) -> None:
    """Marks each absent log as altered if other bytes are in its place, or else as missing. Needs the write lock."""
    absent = logs.filter(workspace=workspace, state__in=Log.ABSENT)
    if not (rows := list(absent.values_list("pk", "digest", "state"))):
        return
    in_place = stand_ins(workspace, absent)
    changed = defaultdict(list)
    for log_id, digest, state in rows:
        is_altered = any(copy.digest != digest and copy.stamp != VANISHED for copy in in_place.get(log_id, ()))
        new_state = Log.State.ALTERED if is_altered else Log.State.MISSING
        if new_state != state:
            changed[new_state].append(log_id)
    for state, ids in changed.items():
        Log.objects.filter(pk__in=ids).update(state=state)
        revise(workspace, logs=ids)
