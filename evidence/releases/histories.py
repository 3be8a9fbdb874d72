"""Making a repository's history from its statements, and reading histories while they change."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from django.db import connection
from django.db.models import Exists, OuterRef

from apeportal.db.bulk import save_many
from apeportal.workspaces.models import Workspace
from evidence.formats import releases
from evidence.records.models import Statement
from evidence.releases.graph import Graph
from evidence.releases.models import Commit, History, Part, Reach, Tag

Result = TypeVar("Result")
# Plans that were made for an empty table are slow on a large one, and autovacuum comes too late.
ANALYSED_FROM = 5000


class Stated(NamedTuple):
    """A history statement that counts."""

    statement: int
    digest: str
    said: releases.History
    is_limited: bool


def _stored_parts(history: History, without: Iterable[int]) -> Iterable[Stated]:
    for part in history.parts.exclude(statement__in=without):
        statement = Statement.objects.get(pk=part.statement_id)
        said = releases.read_predicate(statement.claims.predicate, releases.History)
        yield Stated(statement.pk, statement.digest, said, part.is_limited)


def drop(history: History) -> None:
    for model in (Part, Commit, Reach, Tag):
        model.objects.filter(history=history).delete()
    history.delete()


def _move_head(graph: Graph, said: releases.History, head: str) -> None:
    """Jobs can finish out of order, so of two heads of a branch the descendant wins. Otherwise the later one does."""
    history = graph.history
    graph.number(head, on_main=True)
    graph.ancestry(head)
    is_later = history.stated_at is None or said.time >= history.stated_at
    if history.head and history.branch == said.branch:
        moves = graph.contains(head, history.head) or (is_later and not graph.contains(history.head, head))
    else:
        moves = is_later or not history.head
    if moves:
        history.branch = said.branch
        history.head = head
    if is_later:
        history.tips = said.tips


def _set_tags(history: History, parts: Sequence[Stated]) -> list[Tag]:
    """Stores the tags that these statements change, and returns them."""
    named = {name for part in parts for name in part.said.tags}
    tags = {tag.name: tag for tag in history.tags.filter(name__among=named)}
    changed = {}
    for part in parts:
        for name, said in part.said.tags.items():
            tag = tags.setdefault(name, Tag(workspace_id=history.workspace_id, history=history, name=name))
            if tag.stated_at is None or tag.stated_at <= part.said.time:
                tag.commit = said.commit if said else ""
                tag.object = (said and said.object) or ""
                tag.stated_at = part.said.time
                changed[name] = tag
    save_many(list(changed.values()))
    return [tag for tag in changed.values() if tag.commit]


def _is_broken(history: History) -> bool:
    """Whether an upload was cut short, or a statement is missing since the history last started afresh."""
    parts = history.parts.order_by("stated_at", "digest")
    start = parts.filter(follows="").last()
    since = parts.filter(stated_at__gte=start.stated_at) if start else parts
    orphans = since.exclude(follows="").filter(~Exists(history.parts.filter(digest=OuterRef("follows"))))
    return orphans.exists() or not parts.latest("stated_at", "digest").ends_upload


def _extend(history: History, parts: Sequence[Stated]) -> bool:
    """Adds the statements. False, with nothing stored, if they change the past."""
    parts = sorted(parts, key=lambda part: (part.said.time, part.digest))
    graph = Graph(history, writing=True)
    for part in parts:
        said = part.said
        mentioned = [said.head, *(tag.commit for tag in said.tags.values() if tag)]
        if not graph.add(said.commits, list(filter(None, mentioned))):
            return False
    for part in parts:
        said = part.said
        if said.head:
            _move_head(graph, said, said.head)
        history.stated_at = max(said.time, history.stated_at or said.time)
    if not parts[-1].said.head:
        graph.number_new()
    for commit in sorted({tag.commit for tag in _set_tags(history, parts)}, key=graph.number):
        graph.ancestry(commit)
    rows = [
        Part(
            workspace_id=history.workspace_id,
            history=history,
            statement_id=part.statement,
            digest=part.digest,
            follows=part.said.follows or "",
            stated_at=part.said.time,
            ends_upload=bool(part.said.head),
            is_limited=part.is_limited,
        )
        for part in parts
    ]
    save_many(rows)
    history.is_broken = _is_broken(history)
    history.is_limited |= any(part.is_limited for part in parts)
    graph.save()
    if sum(len(part.said.commits) for part in parts) >= ANALYSED_FROM:
        with connection.cursor() as cursor:
            cursor.execute("ANALYZE (SKIP_LOCKED) releases_commit, releases_reach, releases_tag")
    return True


def update(workspace: Workspace, repository: str, added: Sequence[Stated], removed: Sequence[int]) -> None:
    """Adds statements to a history, and removes others by id. Call it under the write lock."""
    histories = History.objects.of(workspace)
    if history := histories.filter(repository=repository).first():
        history.clock = workspace.tick()
        if not removed and _extend(history, added):
            return
        added = [*_stored_parts(history, removed), *added]
        drop(history)
    if added:
        _extend(histories.create(workspace=workspace, repository=repository, clock=workspace.tick()), added)


def sent(workspace: Workspace, repository: str) -> releases.Sent:
    """What `apeportal history` need not send again. After any loss that is nothing, so the next run mends it."""
    history = History.objects.of(workspace).filter(repository=repository).first()
    if history is None:
        return releases.Sent()
    tags = {tag.name: releases.Tag(tag.commit, tag.object or None) for tag in history.tags.exclude(commit="")}
    if history.is_broken:
        return releases.Sent(time=history.stated_at, tags=tags)
    return releases.Sent(history.parts.latest("stated_at", "digest").digest, history.stated_at, history.tips, tags)


def consistently(workspace: Workspace, read: Callable[[], Result]) -> Result:
    """Reads again if a history changed meanwhile. Numbers from before a change must not meet those from after it."""
    versions = History.objects.of(workspace).order_by("pk").values_list("pk", "clock")
    before = list(versions.all())
    while True:
        result = read()
        after = list(versions.all())
        if after == before:
            return result
        before = after
