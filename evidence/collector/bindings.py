"""Which logs belong to which commit: from our git notes, or from the Entire CLI's checkpoints."""

import re
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from apeportal.errors import Invalid, NotFound
from evidence.collector.citations import Cited
from evidence.collector.git import Commit, files_changed, git, git_bytes, names
from evidence.formats.values import canonical, sha256

# Which logs belong to which commit, kept in git notes so that a CI job can sign for them.
#
# Each clone writes a notes ref of its own, so pushes never conflict. A note has one line of JSON for each log, and git
# joins notes when it squashes commits.


NOTES = "refs/notes/apeportal"
SETTING, PUSHED = "apeportal.notesRef", "apeportal.pushed"
PUSH_SECONDS = 60


class Binding(msgspec.Struct):
    change: str
    log: Cited


def _ids(commits: Sequence[Commit]) -> str:
    return "".join(f"{commit.id}\n" for commit in commits)


def _changes(commits: Sequence[Commit]) -> dict[str, str]:
    """By commit id, a digest of what a cherry-pick or a forge's rebase keeps of it. Neither copies notes."""
    files = dict(files_changed("%H", "--no-walk", "--stdin", stdin=_ids(commits)))
    return {
        c.id: sha256(canonical([c.email, c.authored_at.timestamp(), c.message.partition("\n")[0], files[c.id]]))
        for c in commits
    }


def own_ref() -> str:
    return git("config", "--local", SETTING, may_fail=True)


def _make_own_ref() -> str:
    git("config", "--local", SETTING, ref := f"{NOTES}/{secrets.token_hex(6)}")
    git("config", "--local", "--add", "notes.rewriteRef", ref)
    return ref


def _logs(commit: Commit, lines: Sequence[str]) -> list[Cited]:
    try:
        found = [msgspec.json.decode(line.encode(errors="replace"), type=Binding).log for line in lines if line]
    except ValueError as error:
        raise Invalid(f"A note under {NOTES} on commit {commit.id[:10]} cannot be read: {error}.") from None
    return list({log.sha256: log for log in found}.values())


def bound_logs(commits: Sequence[Commit]) -> dict[str, list[Cited]]:
    """By commit id, from every clone's notes that have been fetched."""
    if not commits or not (refs := git("for-each-ref", "--format=%(refname)", NOTES).split()):
        return {commit.id: [] for commit in commits}
    shown = ("log", "-z", "--no-walk", "--stdin", "--no-notes", f"--notes={NOTES}/*", "--format=%H%n%N")
    noted = {commit_id: note for commit_id, *note in (e.split("\n") for e in names(*shown, stdin=_ids(commits)))}
    openings = {commit_id: f'{{"change":"{change}"' for commit_id, change in _changes(commits).items()}
    search = ("grep", "-h", "-F", "--no-color", "--no-line-number", "--no-column", "-f", "-", *refs, "--", ":/")
    by_opening = defaultdict(list)
    for line in git(*search, stdin="\n".join(openings.values())).split("\n"):
        by_opening[line.partition(",")[0]].append(line)
    return {commit.id: _logs(commit, noted[commit.id] + by_opening[openings[commit.id]]) for commit in commits}


def bind(commit: Commit, logs: Sequence[Cited]) -> None:
    ref, change = own_ref() or _make_own_ref(), _changes([commit])[commit.id]
    noted = git("notes", f"--ref={ref}", "show", commit.id, may_fail=True).split("\n")
    lines = (msgspec.json.encode(Binding(change, log)).decode() for log in logs)
    if new := [line for line in lines if line not in noted]:
        # A CI runner has no identity of its own.
        identity = ("-c", "user.name=apeportal", "-c", "user.email=apeportal@localhost")
        git(*identity, "notes", f"--ref={ref}", "append", "-F", "-", commit.id, stdin="\n".join(new))


def own_tip() -> str:
    return git("rev-parse", "--verify", own_ref(), may_fail=True) if own_ref() else ""


def push(remote: str) -> None:
    """Only when there is something new, as a second connection may ask for a passphrase again."""
    if (tip := own_tip()) and git("config", "--local", PUSHED, may_fail=True) != (
        mark := sha256(canonical([tip, remote]))
    ):
        git("push", "--quiet", "--no-verify", "--", remote, f"{own_ref()}:{own_ref()}", timeout=PUSH_SECONDS)
        git("config", "--local", PUSHED, mark)


TRAILER = re.compile(r"^[^\S\n]*Entire-Checkpoint: *([0-9a-f]{12}|[0-9A-Z]{26})[^\S\n]*$", re.MULTILINE)
BRANCH = "entire/checkpoints/v1"
# A session's transcript or a numbered piece of it, or a subagent's.
TRANSCRIPT = re.compile(r"((?:.*/)?(?:full|agent-[^/]*)\.jsonl)(?:\.\d+)?")


def _tree(checkpoint: str) -> str:
    """It has a ref of its own, or a folder on the branch."""
    refs = git("for-each-ref", "--format=%(refname)", f"refs/heads/{BRANCH}", f"refs/remotes/*/{BRANCH}").split()
    places = [f"refs/entire/checkpoints/{checkpoint[-2:]}/{checkpoint}^{{tree}}"]
    places += [f"{ref}:{checkpoint[:2]}/{checkpoint[2:]}" for ref in refs]
    for place in places:
        if tree := git("rev-parse", "--verify", place, may_fail=True):
            return tree
    raise NotFound(f"Checkpoint {checkpoint} is not in this clone. Fetch the branch {BRANCH} and refs/entire/*.")


def _transcripts(tree: str) -> Iterator[bytes]:
    pieces = defaultdict(list)
    for path in sorted(names("ls-tree", "-r", "-z", "--full-tree", "--name-only", tree)):
        if found := TRANSCRIPT.fullmatch(path):
            pieces[found[1]].append(git_bytes("cat-file", "blob", f"{tree}:{path}"))
    for name, parts in pieces.items():
        stated = git("cat-file", "blob", f"{tree}:{name.replace('full.jsonl', 'content_hash.txt')}", may_fail=True)
        whole = [joined for glue in (b"\n", b"") if f"sha256:{sha256(joined := glue.join(parts))}" == stated.strip()]
        yield from filter(bytes.strip, whole[:1] or parts)  # pieces that do not add up are cited as they are


def transcripts_of(commit: Commit) -> list[bytes]:
    found = []
    for checkpoint in dict.fromkeys(TRAILER.findall(commit.message)):
        if not (transcripts := list(_transcripts(_tree(checkpoint)))):
            raise NotFound(f"Checkpoint {checkpoint} holds no transcript.")
        found += transcripts
    return found
