"""One run of `apeportal history`: what a destination lacks of this repository's commits and tags, as statements."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import msgspec

from apeportal.commandline import warn
from apeportal.core.batching import batches
from apeportal.core.text import storable
from apeportal.errors import Invalid
from evidence.collector import git
from evidence.collector.rewrites import find_rewrites
from evidence.formats import dsse
from evidence.formats.keys import PublicKey
from evidence.formats.releases import UNNAMED, History, Sent, Tag, read_predicate
from evidence.formats.statements import HISTORY, Resource, read_claims, statement
from evidence.formats.values import Json, canonical, sha256
from evidence.registries.protocol import EVIDENCE, Registry

BRANCHES = ("refs/heads", "refs/remotes", "refs/pull", "refs/merge-requests")
# These hold transcripts, not work.
TRANSCRIPT_BRANCH = re.compile(r"refs/(heads|remotes/[^/]+)/entire/")
# So that an envelope stays well under its limit.
ENTRIES_PER_PART = 30_000
# Every so many statements name all the tags, so that the next run reads no more than this many.
MOST_READ_BACK = 20
# A job whose clone is behind the last one's still finds one of these ancestors of the head.
STEPS_BACK = (3, 30, 300)
# How far back the reflog is read.
MOST_MOVES = 200
TICK = timedelta(microseconds=1)
REMOTE_SECONDS = 30


def _remote() -> str:
    remotes = git.git("remote").split()
    return "origin" if "origin" in remotes else next(iter(remotes), "")


def _commits_named(names: Iterable[str]) -> list[str]:
    """The commit that each name leads to, or an empty string."""
    asked = "".join(f"{name}^{{commit}}\n" for name in names)
    answers = git.git("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines() if asked else []
    return ["" if " " in answer else answer for answer in answers]


def _refs(*prefixes: str) -> list[tuple[str, str, str]]:
    """Each ref's name, object and commit, the latest first. A tag of a file or a tree is left out."""
    listed = git.git("for-each-ref", "--sort=-creatordate", "--format=%(refname) %(objectname)", *prefixes)
    refs = [line.split(" ") for line in listed.split("\n") if line and not TRANSCRIPT_BRANCH.match(line)]
    commits = _commits_named(target for _, target in refs)
    return [(storable(name), target, commit) for (name, target), commit in zip(refs, commits, strict=True) if commit]


def default_branch(given: str) -> tuple[str, str]:
    """Its name and its latest commit. The remote's copy counts, unless the local one is ahead of it."""
    remote = _remote()
    remote_head = git.git("symbolic-ref", "--quiet", f"refs/remotes/{remote}/HEAD", may_fail=True) if remote else ""
    name = given or remote_head.removeprefix(f"refs/remotes/{remote}/") or git.git("branch", "--show-current")
    if not name:
        raise Invalid("No branch is checked out, and the remote names no default. Give --branch.")
    name = name.removeprefix("refs/heads/")
    heads = {ref: commit for ref, _, commit in _refs(*BRANCHES)}
    local = heads.get(f"refs/heads/{name}")
    pushed = heads.get(f"refs/remotes/{remote}/{name}") or heads.get(f"refs/remotes/{name}")
    is_ahead = local and pushed and git.git("merge-base", local, pushed, may_fail=True) == pushed
    if head := (local if is_ahead else pushed or local):
        return name, head
    raise Invalid(f"This clone has no branch {name!r} with a commit. Fetch it, or give --branch.")


def unnamed_repository(head: str) -> str:
    """By its first commit. A shallow clone lacks that, so it asks the folder that it was cloned from."""
    first_commit = ("rev-list", "--max-parents=0", "--first-parent")
    first = git.git(*first_commit, head)
    if git.is_shallow() and (remote := _remote()):
        folder = unquote(git.git("remote", "get-url", remote).removeprefix("file://"))
        first = git.git("-C", folder, *first_commit, first, may_fail=True) or first
    return UNNAMED + first[:12]


def _left_behind(reachable: list[str], known: list[str]) -> list[str]:
    """Commits that were checked out or sent, and that no ref leads to now. A squash or a rebase leaves such ones."""
    visited = git.git("rev-list", "--walk-reflogs", f"--max-count={MOST_MOVES}", "HEAD", "--", may_fail=True).split()
    former = list(dict.fromkeys(visited + known))
    unreachable = {line.partition(" ")[0] for line in _listed([*former, *(f"^{commit}" for commit in reachable)])}
    return [commit for commit in former if commit in unreachable]


def _tags() -> dict[str, Tag]:
    return {
        name.removeprefix("refs/tags/"): Tag(commit, None if target == commit else target)
        for name, target, commit in _refs("refs/tags")
    }


def _deleted_tags(lacking: set[str]) -> set[str]:
    """A clone may simply not have fetched a tag, so only the remote can say that it is gone."""
    if not lacking or not (remote := _remote()):
        return lacking
    try:
        listed = git.git("ls-remote", "--tags", "--refs", remote, timeout=REMOTE_SECONDS)
    except Invalid:
        warn(f"This clone lacks {len(lacking):,} tags that were sent before. They stay, as {remote} did not answer.")
        return set()
    return lacking - {storable(line.partition("refs/tags/")[2]) for line in listed.split("\n")}


def _with_hidden_parents(lines: list[str]) -> list[str]:
    """A shallow clone shows its oldest commits with no parents, which would hide the gap."""

    def parents(commit: str) -> list[str]:
        headers = git.git("cat-file", "commit", commit).partition("\n\n")[0]
        return re.findall(r"^parent (\w+)$", headers, re.MULTILINE)

    return [line if " " in line else " ".join([line, *parents(line)]) for line in lines]


def _listed(revisions: list[str]) -> list[str]:
    options = ("--parents", "--topo-order", "--reverse", "--stdin")
    return git.git("rev-list", *options, stdin="\n".join(revisions) + "\n").splitlines()


def history_statement(history: History) -> Json:
    predicate = msgspec.to_builtins(history)
    read_predicate(predicate, History)  # refuses a name that the portal would not read
    return statement(HISTORY, [Resource(history.repository, {"sha256": sha256(canonical(predicate))})], predicate)


@dataclass
class News:
    """`history` has all that is new, however much that is."""

    history: History
    is_shallow: bool

    def signed(self, sign: Callable[[Json], bytes], follows: str | None) -> Iterator[tuple[datetime, bytes]]:
        """The time and envelope of each part, which follows the one before it."""
        for part in self._parts():
            part.follows = follows
            envelope = sign(history_statement(part))
            follows = dsse.parse_envelope(envelope).statement_digest
            yield part.time, envelope

    def _parts(self) -> Iterator[History]:
        whole = self.history
        if len(whole.commits) + len(whole.rewrites) + len(whole.tags) <= ENTRIES_PER_PART:
            yield whole
            return
        part = functools.partial(History, whole.repository, whole.time)
        tags = [dict(batch) for batch in batches(whole.tags.items(), ENTRIES_PER_PART)] or [{}]
        parts = [
            *(part(commits=batch) for batch in batches(whole.commits, ENTRIES_PER_PART)),
            *(part(rewrites=batch) for batch in batches(whole.rewrites, ENTRIES_PER_PART)),
            *(part(tags=batch) for batch in tags[:-1]),
            msgspec.structs.replace(whole, commits=[], rewrites=[], tags=tags[-1]),
        ]
        for number, one in enumerate(parts):
            yield msgspec.structs.replace(one, time=whole.time + number * TICK)


def find_news(repository: str, branch: str, head: str, sent: Sent) -> News:
    time = max(datetime.now(UTC), sent.time + TICK) if sent.time else datetime.now(UTC)
    tags = _tags()
    branches = [commit for _, _, commit in _refs(*BRANCHES)] + list(filter(None, _commits_named(["HEAD"])))
    tagged = [tag.commit for tag in tags.values()]
    known = list(filter(None, _commits_named(sent.tips)))
    branches += _left_behind([*branches, *tagged], known)
    wanted = list(dict.fromkeys([head, *branches, *tagged]))
    unwanted = [f"^{commit}" for commit in known]
    # The default branch goes first, and so gets one run of numbers in the portal.
    commits = _with_hidden_parents(_listed([head, *unwanted]) + _listed([*wanted, f"^{head}", *unwanted]))
    is_shallow = git.is_shallow()
    if is_shallow:
        tips = sent.tips
    else:
        with_child = {parent for line in commits for parent in line.split(" ")[1:]}
        childless = {*known, *(line.partition(" ")[0] for line in commits)} - with_child
        earlier = filter(None, _commits_named(f"{head}~{steps}" for steps in STEPS_BACK))
        tips = sorted({head, *earlier, *branches, *childless})
    deleted = _deleted_tags(sent.tags.keys() - tags.keys())
    has_all_tags = sent.wants_all_tags or not sent.latest
    changed: dict[str, Tag | None] = {
        name: tag for name, tag in (sent.tags | tags).items() if has_all_tags or tag != sent.tags.get(name)
    }
    history = History(
        repository=repository,
        time=time,
        commits=commits,
        rewrites=find_rewrites([*wanted, *unwanted], wanted, branches, head) if commits else [],
        branch=storable(branch),
        head=head,
        tags=changed | dict.fromkeys(sorted(deleted)),
        has_all_tags=has_all_tags,
        tips=tips,
    )
    return News(history, is_shallow)


class Shelf:
    """Where one key's statements about one repository lie in a registry, in the order of their times.

    A new key has an empty shelf, and so sends everything that a revoked one took with it.
    A job with no key never reads its shelf: it asks the portal that signs for it.
    """

    def __init__(self, registry: Registry, repository: str, key: PublicKey | None) -> None:
        self.registry = registry
        self.keys = {"own": key} if key else {}
        owner = key.fingerprint if key else "portal"
        self.folder = f"{EVIDENCE}/history/{sha256(f'{repository} {owner}'.encode())[:16]}/"

    def put(self, time: datetime, envelope: bytes) -> None:
        self.registry.publish(f"{self.folder}{time:%Y%m%dT%H%M%S%f}-{sha256(envelope)}.json", envelope)

    def _latest_first(self) -> Iterator[tuple[str, History]]:
        paths = [entry.path for entry in self.registry.list() if self.folder in entry.path]
        for path in sorted(paths, reverse=True):
            envelope = dsse.parse_envelope(self.registry.fetch(path))
            if not envelope.signers(self.keys):
                raise Invalid(f"{path} was changed after it was signed.")
            predicate = read_claims(envelope.payload_type, envelope.payload).predicate
            yield envelope.statement_digest, read_predicate(predicate, History)

    def sent(self) -> Sent:
        """If an upload was cut short or a file is gone, it says only which tags were sent."""
        read: dict[str, History] = {}
        for digest, history in self._latest_first():
            read[digest] = history
            if history.has_all_tags:
                break
        if not read:
            return Sent()
        tags: dict[str, Tag | None] = {}
        for history in reversed(read.values()):
            tags |= history.tags
        (latest, last), *_ = read.items()
        sent = Sent(time=last.time, tags={name: tag for name, tag in tags.items() if tag})
        if last.head and all(history.has_all_tags or history.follows in read for history in read.values()):
            sent.latest = latest
            sent.tips = last.tips
            sent.wants_all_tags = len(read) >= MOST_READ_BACK
        return sent
