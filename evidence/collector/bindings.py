"""Which logs belong to which commit, kept in git notes so that a CI job can sign for them.

Each clone writes a notes ref of its own, so pushes never conflict. A note has one line of JSON for each log, and git
joins notes when it squashes commits.
"""

import secrets
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from apeportal.errors import Invalid
from evidence.collector.citations import Citation
from evidence.collector.git import Commit, files_changed, git, names
from evidence.formats.addresses import is_digest
from evidence.formats.values import canonical, sha256

NOTES = "refs/notes/apeportal"
# In the clone's git config: its own notes ref, and a digest of what it last pushed where.
REF_SETTING = "apeportal.notesRef"
PUSHED_SETTING = "apeportal.pushed"
PUSH_SECONDS = 60
# A CI runner has no identity of its own.
IDENTITY = ("-c", "user.name=apeportal", "-c", "user.email=apeportal@localhost")


class Binding(msgspec.Struct):
    """One line of a note. `change` comes first, since notes are searched by how their lines begin."""

    change: str
    log: Citation


def _id_lines(commits: Sequence[Commit]) -> str:
    return "".join(f"{commit.id}\n" for commit in commits)


def _change_digests(commits: Sequence[Commit]) -> dict[str, str]:
    """By commit id, a digest of what a cherry-pick or a forge's rebase keeps of it. Neither copies notes."""
    files = dict(files_changed("%H", "--no-walk", "--stdin", stdin=_id_lines(commits)))
    digests = {}
    for commit in commits:
        title = commit.message.partition("\n")[0]
        digests[commit.id] = sha256(canonical([commit.email, commit.authored_at.timestamp(), title, files[commit.id]]))
    return digests


def own_ref() -> str:
    """This clone's notes ref. It is empty until the first binding."""
    return git("config", "--local", REF_SETTING, may_fail=True)


def _make_own_ref() -> str:
    ref = f"{NOTES}/{secrets.token_hex(6)}"
    git("config", "--local", REF_SETTING, ref)
    git("config", "--local", "--add", "notes.rewriteRef", ref)
    return ref


def _read_lines(commit: Commit, lines: Sequence[str]) -> list[Citation]:
    try:
        found = [msgspec.json.decode(line.encode(errors="replace"), type=Binding).log for line in lines if line]
    except ValueError as error:
        raise Invalid(f"A note under {NOTES} on commit {commit.id[:10]} cannot be read: {error}.") from None
    return list({log.sha256: log for log in found}.values())


def _lines_on_commits(commits: Sequence[Commit]) -> dict[str, list[str]]:
    """By commit id, the lines of the notes on that very commit."""
    log = ("log", "-z", "--no-walk", "--stdin", "--no-notes", f"--notes={NOTES}/*", "--format=%H%n%N")
    lines = {}
    for entry in names(*log, stdin=_id_lines(commits)):
        commit_id, *note = entry.split("\n")
        lines[commit_id] = note
    return lines


def _openings(commits: Sequence[Commit]) -> dict[str, str]:
    """By commit id, how the lines of notes about the same change begin."""
    return {commit_id: f'{{"change":"{change}"' for commit_id, change in _change_digests(commits).items()}


def _refs() -> list[str]:
    return git("for-each-ref", "--format=%(refname)", NOTES).split()


def noted_alike(commits: Sequence[Commit]) -> list[str]:
    """The ids of the commits whose notes are about the same change as one of these. This clone may lack them."""
    if not (refs := _refs()):
        return []
    grep = ("grep", "-l", "-z", "-F", "--full-name", "-f", "-", *refs, "--", ":/")
    paths = names(*grep, stdin="\n".join(_openings(commits).values()))
    return sorted(filter(is_digest, {path.rpartition(":")[2].replace("/", "") for path in paths}))


def _lines_on_same_changes(commits: Sequence[Commit], refs: list[str]) -> dict[str, list[str]]:
    """By commit id, the lines of any note about the same change, such as the one on a cherry-pick's original."""
    openings = _openings(commits)
    grep = ("grep", "-h", "-F", "--no-color", "--no-line-number", "--no-column", "-f", "-", *refs, "--", ":/")
    by_opening = defaultdict(list)
    for line in git(*grep, stdin="\n".join(openings.values())).split("\n"):
        by_opening[line.partition(",")[0]].append(line)
    return {commit_id: by_opening[opening] for commit_id, opening in openings.items()}


def bound_logs(commits: Sequence[Commit]) -> dict[str, list[Citation]]:
    """By commit id, the logs bound to it in every clone's notes that have been fetched."""
    refs = _refs() if commits else []
    if not refs:
        return {commit.id: [] for commit in commits}
    own = _lines_on_commits(commits)
    inherited = _lines_on_same_changes(commits, refs)
    return {commit.id: _read_lines(commit, own[commit.id] + inherited[commit.id]) for commit in commits}


def bind(commit: Commit, logs: Sequence[Citation]) -> None:
    """Adds the logs to this clone's note on the commit, unless they are there."""
    ref = own_ref() or _make_own_ref()
    change = _change_digests([commit])[commit.id]
    noted = git("notes", f"--ref={ref}", "show", commit.id, may_fail=True).split("\n")
    lines = (msgspec.json.encode(Binding(change, log)).decode() for log in logs)
    if new := [line for line in lines if line not in noted]:
        git(*IDENTITY, "notes", f"--ref={ref}", "append", "-F", "-", commit.id, stdin="\n".join(new))


def own_tip() -> str:
    """The commit that this clone's notes ref points at, if any."""
    return git("rev-parse", "--verify", own_ref(), may_fail=True) if own_ref() else ""


def push(remote: str) -> None:
    """Pushes this clone's notes, but only if they are new: a second connection may ask for a passphrase again."""
    tip = own_tip()
    if not tip:
        return
    mark = sha256(canonical([tip, remote]))
    if git("config", "--local", PUSHED_SETTING, may_fail=True) != mark:
        git("push", "--quiet", "--no-verify", "--", remote, f"{own_ref()}:{own_ref()}", timeout=PUSH_SECONDS)
        git("config", "--local", PUSHED_SETTING, mark)
