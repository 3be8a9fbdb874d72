"""Finding the earlier changes of which a commit is only a rebase or a squash, so that their approvals can carry to it.

Git merges each onto the new base. It counts only if that has no conflict and gives the very same tree.
"""

from collections.abc import Sequence

from evidence.collector import bindings
from evidence.collector.change import fingerprint_of
from evidence.collector.git import Commit, git
from evidence.formats.changes import Change
from evidence.formats.values import Json

MOST_CANDIDATES = 10


def _tree_of(commit: str) -> str:
    """Empty if this clone lacks the commit."""
    return git("rev-parse", "--verify", f"{commit}^{{tree}}", may_fail=True)


def _replayed(base_tree: str, tree: str, onto: str) -> str:
    """The tree that results, or nothing if there is a conflict. Before git 2.40, only commits can give a merge base."""

    def commit(content: str, *parent: str) -> str:
        return git(*bindings.IDENTITY, "commit-tree", "--no-gpg-sign", "-m", "Replay", *parent, content, may_fail=True)

    base = commit(base_tree)
    return git("merge-tree", "--write-tree", commit(onto, "-p", base), commit(tree, "-p", base), may_fail=True)


def _bases(earlier: str, change: Change) -> set[str]:
    """What the earlier commit built on, alone or with its branch, if the change's base has moved on from there."""
    fork = git("merge-base", earlier, change.base, may_fail=True)
    parent = git("rev-parse", "--verify", f"{earlier}^", may_fail=True)
    return {fork, parent} - {"", earlier} if fork and fork != change.base else set()


def replays_of(change: Change, commit: Commit, replaced: Sequence[Commit]) -> Json:
    """The fingerprints of those changes, and each one's trees before and after, as fields of the cited change.

    It tries the tip of the range that the commit replaces, and noted commits with the same author, time and title.
    """
    if not change.fingerprint or not change.base:
        return {}
    tips = [commit, *replaced[-1:]]
    candidates = sorted({*(tip.id for tip in tips), *bindings.noted_alike(tips)[:MOST_CANDIDATES]} - {commit.id})
    found = {}
    for earlier in candidates:
        tree = _tree_of(earlier)
        for base_tree in filter(None, map(_tree_of, _bases(earlier, change) if tree else ())):
            if base_tree != tree and _replayed(base_tree, tree, change.base_tree) == change.tree:
                found[base_tree, tree] = fingerprint_of(base_tree, tree)
    return {"replays": sorted(set(found.values())), "replayedTrees": sorted(map(list, found))} if found else {}
