"""One repository with a million commits and 5,000 tags, among which the workload's commits lie evenly."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from benchmarks.harness import Bench, timed
from benchmarks.workload import COMMON_TOOL, RARE_TOOL, START, commit_id
from evidence.collector.history import News, history_statement
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.releases import Deployment, History, Tag
from evidence.formats.statements import DEPLOYMENT, Resource, statement
from evidence.formats.values import Json, sha256

COMMITS = 1_000_000
TAGS = 5000
DEPLOYMENTS = 2000
REPOSITORY = "git.example.com/shop/service0"


def _history(attested: Sequence[str], commits: int, tags: int) -> History:
    """Branches of up to five commits fork up to 300 merges back. One in ten is abandoned, even if it is tagged.

    The last 1,000 of those are not deleted.
    """
    chance = random.Random(1)
    placed = {(number + 1) * (commits - 10) // len(attested): value for number, value in enumerate(attested)}
    history = History(REPOSITORY, datetime.now(UTC), branch="main", has_all_tags=True)
    made = 0

    def commit(lines: list[str], *parents: str) -> str:
        nonlocal made
        made += 1
        value = placed.get(made) or hashlib.sha1(b"%d" % made, usedforsecurity=False).hexdigest()
        lines.append(" ".join([value, *parents]))
        return value

    main = [commit(history.commits)]
    abandoned: list[str] = []
    while made < commits:
        is_merged = chance.random() < 0.9
        tip = chance.choice(main[-300:])
        for _ in range(chance.randint(1, 5)):
            tip = commit(history.commits if is_merged else abandoned, tip)
        if is_merged:
            tip = commit(history.commits, main[-1], tip)
            main.append(tip)
        else:
            history.tips = [*history.tips[-999:], tip]
        if made * tags // commits > len(history.tags):
            history.tags[f"v{len(history.tags) // 100}.{len(history.tags) % 100}"] = Tag(tip)
    history.commits += abandoned
    history.head = main[-1]
    return history


def _shipping(history: History) -> list[Json]:
    """An artifact for each tag, and deployments of the latest to three environments."""
    statements = []
    for number, (name, tag) in enumerate(history.tags.items()):
        image = Resource(name, {"sha256": sha256(name.encode())})
        source = {"uri": f"git+https://{REPOSITORY}", "digest": {"gitCommit": tag and tag.commit}}
        provenance = {"buildDefinition": {"resolvedDependencies": [source]}}
        statements.append(statement("https://slsa.dev/provenance/v1", [image], provenance))
        if number >= len(history.tags) - DEPLOYMENTS:
            deployment = Deployment(("test", "staging", "production")[number % 3], START + timedelta(minutes=number))
            statements.append(statement(DEPLOYMENT, [image], msgspec.to_builtins(deployment)))
    return statements


def signed_files(
    key: PrivateKey, attested: Sequence[str], commits: int = COMMITS, tags: int = TAGS
) -> Iterator[tuple[str, bytes]]:
    """The names and bytes of a history that holds the attested commits, and of its builds and deployments."""
    history = _history(attested, commits, tags)
    for number, (_, envelope) in enumerate(
        News(history, is_shallow=False).signed(lambda one: dsse.sign(one, key), None)
    ):
        yield f"history-{number:03}.json", envelope
    yield "shipping.jsonl", b"\n".join(dsse.sign(one, key) for one in _shipping(history))


def measure(bench: Bench) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    folder = bench.folder / "releases"
    secret = bench.folder / "releases.pem"
    if not folder.exists():
        folder.mkdir()
        key = PrivateKey.generate()
        secret.write_bytes(key.pem)
        (public := bench.folder / "releases.pub").write_text(key.public.pem)
        bench.apeportal.run("trust", "add", public, "--name=releases", "--for=process", "--for=build")
        for name, data in signed_files(key, [commit_id(number) for number in range(bench.sessions // 2)]):
            (folder / name).write_bytes(data)
        figures["command, import it all"] = bench.command("import", folder)
    key = PrivateKey.from_pem(secret.read_bytes())
    latest = bench.api.get("releases/", params={"limit": 1}).json()["results"][0]["commit"]
    heads = [latest]

    def push() -> None:
        heads.append(random.randbytes(20).hex())
        pushed = History(
            REPOSITORY, datetime.now(UTC), commits=[" ".join(heads[:-3:-1])], branch="next", head=heads[-1]
        )
        bench.api.post("evidence/", content=dsse.sign(history_statement(pushed), key))

    def first_page(**query: str) -> Any:
        answer = bench.api.get("impact/", params=query | {"limit": 50})
        hits = answer.json()["results"]
        sizes = {"hits": len(hits), "releases a hit": sum(len(hit["releases"]) for hit in hits) // max(len(hits), 1)}
        return timed(lambda: bench.api.get("impact/", params=query | {"limit": 50})) | sizes

    oldest = {"tool": COMMON_TOOL, "to": f"{START + timedelta(seconds=1500):%Y-%m-%dT%H:%M:%S}"}
    return figures | {
        "API, first 50 hits of a common tool": first_page(tool=COMMON_TOOL),
        "API, first 50 hits of a rare tool": first_page(tool=RARE_TOOL),
        "API, 50 of the oldest hits": first_page(**oldest),
        "page, a common tool": timed(lambda: bench.pages.get("impact/", params={"tool": COMMON_TOOL})),
        "page, the oldest hits": timed(lambda: bench.pages.get("impact/", params=oldest)),
        "page, the list of releases": timed(lambda: bench.pages.get("releases/")),
        "API, gate on a release": timed(lambda: bench.api.get(f"gate/{latest}/", params={"release": "true"})),
        "API, the history of one more commit": timed(push, 5),
    }
