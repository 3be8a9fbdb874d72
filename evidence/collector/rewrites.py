"""Finding the squashes, rebases and cherry-picks among new commits.

Git records none of them as a parent. A wrong guess only makes a release look more affected, and carries no approval.
"""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

from evidence.collector import git
from evidence.formats.releases import ID, Rewrite

PICKED = re.compile(rf"^\(cherry picked from commit ({ID})\)$", re.MULTILINE)
SQUASH_HEADING = "Squashed commit of the following:"
SQUASHED = re.compile(rf"^commit ({ID})$", re.MULTILINE)
# More commits than this with one author, time and subject were written by a script.
MOST_ALIKE = 20
# Squashes are looked for between this many of the latest unmerged branches and commits of the default branch.
MOST_BRANCHES = 200
MOST_SQUASHES = 2000
# Work may have gone on in a branch for this many commits after it was squashed.
MOST_LATER = 5
# A squash that resolved conflicts shares more than this part of its lines with its branch, and the branch with it.
LEAST_SHARED = 0.5
COMMIT_LINE = re.compile(rf"{ID}\n".encode())
# With no lines of context, which the default branch may have changed meanwhile.
DIFF = ("diff-tree", "--stdin", "-r", "-U0", "--root", "--no-renames", "--no-ext-diff", "--no-textconv", "--full-index")


class Authored(NamedTuple):
    id: str
    authored_at: int
    committed_at: int
    # What a rebase or a cherry-pick leaves as it was: the author, their time and the subject.
    signature: tuple[str, int, str]


def _lines(values: Collection[str]) -> str:
    return "".join(f"{value}\n" for value in values)


def _log(fields: str, revisions: Collection[str], *options: str) -> list[list[str]]:
    entries = git.names("log", "-z", "--no-notes", f"--format={fields}", *options, "--stdin", stdin=_lines(revisions))
    return [entry.split("\n", fields.count("%n")) for entry in entries]


def _authored(revisions: Collection[str], *options: str) -> list[Authored]:
    rows = _log("%H%n%at%n%ct%n%ae%n%s", revisions, "--no-merges", *options)
    return [
        Authored(commit, int(authored or 0), int(committed or 0), (email, int(authored or 0), subject))
        for commit, authored, committed, email, subject in rows
    ]


def _diffs(commits: Collection[str]) -> bytes:
    """Each entry is a commit, or a commit and what to compare it with."""
    return git.git_bytes(*DIFF, stdin=_lines(commits).encode()) if commits else b""


def _patch_ids(diffs: bytes) -> dict[str, str]:
    """An empty change has no id."""
    pairs = git.git_bytes("patch-id", "--stable", stdin=diffs).decode().splitlines() if diffs else []
    return {commit: patch for patch, commit in map(str.split, pairs)}


def _declared(new: Collection[str]) -> Iterator[Rewrite]:
    """Those that `git cherry-pick -x` and `git merge --squash` write into the message."""
    wanted = ("--fixed-strings", "--grep=(cherry picked from commit ", f"--grep={SQUASH_HEADING}")
    for commit, message in _log("%H%n%B", new, *wanted):
        yield from (Rewrite(commit, original, "cherry-pick") for original in PICKED.findall(message))
        if SQUASH_HEADING in message:
            yield from (Rewrite(commit, original, "squash") for original in SQUASHED.findall(message))


def _replayed(new: Collection[str], tips: Collection[str]) -> Iterator[Rewrite]:
    """Commits with an earlier one's author, time and patch. After a conflict, its subject and a file in common do."""
    fresh = _authored(new)
    if not fresh:
        return
    fresh_ids = {commit.id for commit in fresh}
    is_everything = not any(revision.startswith("^") for revision in new)
    since = min(commit.authored_at for commit in fresh)
    alike: dict[tuple, list[Authored]] = defaultdict(list)
    for commit in fresh if is_everything else _authored(tips, f"--max-age={since}"):
        alike[commit.signature].append(commit)
        alike[commit.signature[:2]].append(commit)  # a backport may be reworded
    groups = [g for g in alike.values() if 1 < len(g) <= MOST_ALIKE and any(one.id in fresh_ids for one in g)]
    members = {commit.id for group in groups for commit in group}
    if not members:
        return
    patches = _patch_ids(_diffs(members))
    files = dict(git.files_changed("%H", "--no-walk", "--stdin", stdin=_lines(members)))
    for group in groups:
        for copy, original in permutations(group, 2):
            if fresh_ids.isdisjoint((copy.id, original.id)) or copy.committed_at < original.committed_at:
                continue
            is_same = copy.id in patches and patches[copy.id] == patches.get(original.id)
            is_later = copy.signature == original.signature and copy.committed_at > original.committed_at
            if is_same or (is_later and not set(files[copy.id]).isdisjoint(files[original.id])):
                yield Rewrite(copy.id, original.id, "rebase")


def _changed_lines(diffs: bytes) -> dict[str, set[int]]:
    """By commit, a hash of each line that it adds or removes, with the line's file."""
    found: dict[str, set[int]] = {}
    lines: set[int] = set()
    file = b""
    for line in io.BytesIO(diffs):
        if line.startswith(b"diff --git "):
            file = line
        elif line.startswith((b"+", b"-")):
            if not line.startswith((b"+++ ", b"--- ")) and line[1:].strip():
                lines.add(hash((file, line)))
        elif COMMIT_LINE.fullmatch(line):
            lines = found.setdefault(line.decode().strip(), set())
    return found


def _resolved(squashes: dict[str, set[int]], tips: dict[str, set[int]]) -> Iterator[tuple[str, str]]:
    """Each commit with the branch whose changed lines are most like its own, if they share most of them."""
    having = defaultdict(list)
    for tip, lines in tips.items():
        for line in lines:
            having[line].append(tip)
    for squash, lines in squashes.items():
        shared = Counter(tip for line in lines for tip in having.get(line, ()))
        likeness = {tip: count / max(len(lines), len(tips[tip])) for tip, count in shared.items()}
        best = max(likeness.values(), default=0)
        yield from ((squash, tip) for tip in likeness if likeness[tip] == best > LEAST_SHARED)


def _squashed(new: Collection[str], branches: Sequence[str], head: str, copies: set[str]) -> Iterator[Rewrite]:
    """Commits of the default branch that make the same change as an unmerged branch does, or lately did.

    After a conflict, most of it will do, unless the commit is one of the `copies` that are explained already.
    """
    unmerged = {commit: parents.partition(" ")[0] for commit, parents in _log("%H%n%P", [*branches, f"^{head}"])}
    tips = [tip for tip in dict.fromkeys(branches) if tip in unmerged][:MOST_BRANCHES]
    bases = {tip: base for tip in tips if (base := git.git("merge-base", head, tip, may_fail=True))}
    if not bases:
        return
    for _ in range(MOST_LATER):
        bases = {unmerged[tip]: base for tip, base in bases.items() if unmerged[tip] in unmerged} | bases
    oldest = git.git("merge-base", "--octopus", *set(bases.values()), may_fail=True)
    since = [head, f"^{oldest}"] if oldest else [head]
    candidates = [row[0] for row in _log("%H", since, "--no-merges", "--first-parent", f"-{MOST_SQUASHES}")]
    fresh = {row[0] for row in _log("%H", new)}
    if fresh.isdisjoint(bases):
        candidates = [commit for commit in candidates if commit in fresh]
    if not candidates:
        return
    of_candidates, of_tips = _diffs(candidates), _diffs([f"{tip} {base}" for tip, base in bases.items()])
    squashes = defaultdict(list)
    for commit, patch in _patch_ids(of_candidates).items():
        squashes[patch].append(commit)
    pairs = [(squash, tip) for tip, patch in _patch_ids(of_tips).items() for squash in squashes[patch]]
    explained = copies.union(squash for squash, _ in pairs)
    rest = {commit: lines for commit, lines in _changed_lines(of_candidates).items() if commit not in explained}
    for squash, tip in (*pairs, *_resolved(rest, _changed_lines(of_tips))):
        if squash in fresh or tip in fresh:
            originals = git.git("rev-list", tip, f"^{head}").split()
            yield from (Rewrite(squash, original, "squash") for original in originals)


def find_rewrites(new: Collection[str], tips: Collection[str], branches: Sequence[str], head: str) -> list[Rewrite]:
    """`new` gives the new commits, as revisions for `git log`. `branches` has the branches' heads, the latest first."""
    found: dict[tuple[str, str], Rewrite] = {}
    known = [*_declared(new), *_replayed(new, tips)]
    for rewrite in (*known, *_squashed(new, branches, head, {rewrite.copy for rewrite in known})):
        found.setdefault((rewrite.copy, rewrite.original), rewrite)
    return list(found.values())
