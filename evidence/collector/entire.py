"""The transcripts that the Entire CLI keeps in a repository, found by a commit's `Entire-Checkpoint` trailers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from apeportal.errors import Invalid, NotFound
from evidence.collector.citations import lacks_beginning
from evidence.collector.git import Commit, git, git_bytes, names
from evidence.formats.logs.readers import read_log
from evidence.formats.values import mapping, sha256, text

TRAILER = re.compile(r"^[^\S\n]*Entire-Checkpoint: *([0-9a-f]{12}|[0-9A-Z]{26})[^\S\n]*$", re.MULTILINE)
BRANCH = "entire/checkpoints/v1"
# A session's transcript or a numbered piece of it, or a subagent's.
TRANSCRIPT = re.compile(r"((?:.*/)?(?:full|agent-[^/]*)\.jsonl)(?:\.\d+)?")
OPENING_ROWS = 20
MOST_EARLIER_COMMITS = 50


def _checkpoint_tree(checkpoint: str) -> str:
    """The id of the checkpoint's git tree, which has a ref of its own, or is a folder on the branch."""
    refs = git("for-each-ref", "--format=%(refname)", f"refs/heads/{BRANCH}", f"refs/remotes/*/{BRANCH}").split()
    places = [f"refs/entire/checkpoints/{checkpoint[-2:]}/{checkpoint}^{{tree}}"]
    places += [f"{ref}:{checkpoint[:2]}/{checkpoint[2:]}" for ref in refs]
    for place in places:
        if tree := git("rev-parse", "--verify", place, may_fail=True):
            return tree
    raise NotFound(f"Checkpoint {checkpoint} is not in this clone. Fetch the branch {BRANCH} and refs/entire/*.")


def _joined(parts: list[bytes], stated_digest: str) -> list[bytes]:
    """The whole transcript, if its pieces add up to the stated digest. Otherwise they are cited as they are."""
    for glue in (b"\n", b""):
        whole = glue.join(parts)
        if f"sha256:{sha256(whole)}" == stated_digest:
            return [whole]
    return parts


def _transcripts(tree: str) -> Iterator[bytes]:
    pieces = defaultdict(list)
    for path in sorted(names("ls-tree", "-r", "-z", "--full-tree", "--name-only", tree)):
        if found := TRANSCRIPT.fullmatch(path):
            pieces[found[1]].append(git_bytes("cat-file", "blob", f"{tree}:{path}"))
    for name, parts in pieces.items():
        stated = git("cat-file", "blob", f"{tree}:{name.replace('full.jsonl', 'content_hash.txt')}", may_fail=True)
        yield from filter(bytes.strip, _joined(parts, stated.strip()))


def _row_before(transcript: bytes) -> str:
    """The id of the row that a transcript continues, or "" if it has its beginning."""
    opening = read_log(b"\n".join(transcript.split(b"\n", OPENING_ROWS)[:OPENING_ROWS]))
    rows = (mapping(event.source) for event in opening.events if mapping(event.source).get("uuid"))
    return text(next(rows, {}).get("parentUuid")) if lacks_beginning(opening) else ""


def _earlier_parts(commit: Commit, transcript: bytes) -> list[bytes]:
    """What leads up to a transcript, if earlier checkpoints hold all of it. Entire once stored only the new rows."""
    if not (wanted := _row_before(transcript)):
        return []
    parts: list[bytes] = []
    messages = git("log", f"--max-count={MOST_EARLIER_COMMITS}", "--format=%B", commit.id)
    for checkpoint in dict.fromkeys(TRAILER.findall(messages)):
        with suppress(NotFound, Invalid):  # the clone lacks that checkpoint, or its files
            for part in _transcripts(_checkpoint_tree(checkpoint)):
                if f'"uuid":"{wanted}"'.encode() in part:
                    parts.insert(0, part)
                    if not (wanted := _row_before(part)):
                        return parts
    return []


def transcripts_of(commit: Commit) -> list[bytes]:
    found: list[bytes] = []
    for checkpoint in dict.fromkeys(TRAILER.findall(commit.message)):
        transcripts = list(_transcripts(_checkpoint_tree(checkpoint)))
        if not transcripts:
            raise NotFound(f"Checkpoint {checkpoint} holds no transcript.")
        for transcript in transcripts:
            found += [*_earlier_parts(commit, transcript), transcript]
    return list(dict.fromkeys(found))
