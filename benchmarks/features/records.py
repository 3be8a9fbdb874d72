import itertools
import random
from typing import Any

from benchmarks import workload
from benchmarks.harness import Bench, timed
from evidence.formats import dsse
from evidence.formats.keys import PrivateKey
from evidence.formats.values import sha256
from reviews.demo.producer import commit_subject, process_statement


def measure(bench: Bench) -> dict[str, Any]:
    commits = [workload.commit_id(number) for number in random.Random(1).choices(range(bench.sessions // 2), k=101)]
    logs = [bench.api.get(f"subjects/{commit}/").json()["logs"][0]["digest"] for commit in commits]
    commit, log = itertools.cycle(commits), itertools.cycle(logs)
    runs = [workload.session(random.randrange(10**7, 10**8), 40) for _ in range(42)]
    new_commits = [random.randbytes(20).hex() for _ in runs]
    key = PrivateKey.generate()
    (public := bench.folder / "uploader.pub").write_text(key.public.pem)
    bench.apeportal.run("trust", "add", public, "--name", key.public.fingerprint[:8])
    statements = (
        process_statement(commit_subject(new, "https://git.example.com/shop/new"), [run], reviewers=["a@example.com"])
        for new, run in zip(new_commits, runs, strict=True)
    )
    unseen, unjudged = iter([run.data for run in runs]), iter(new_commits[21:])
    envelopes = iter([dsse.sign(statement, key) for statement in statements])

    def upload() -> None:
        data = next(unseen)
        bench.api.put(f"logs/{sha256(data)}/", content=data)

    def attest() -> None:
        bench.api.post("evidence/", content=next(envelopes))

    return {
        "API, one session": timed(lambda: bench.api.get(f"logs/{next(log)}/"), 100),
        "API, one subject": timed(lambda: bench.api.get(f"subjects/{next(commit)}/"), 100),
        "API, upload a log": timed(upload, 41),
        "API, upload evidence": timed(attest),
        # Asked at once, before the sweep gets to it.
        "API, verdict on new evidence": timed(lambda: bench.api.get(f"gate/{next(unjudged)}/"), before=attest),
        "page, subject list": timed(lambda: bench.pages.get("subjects/")),
        "page, subjects by short id": timed(lambda: bench.pages.get("subjects/", params={"q": next(commit)[:7]})),
        "page, subjects by owner": timed(lambda: bench.pages.get("subjects/", params={"q": "developer17@"})),
        "page, subjects by text with no match": timed(lambda: bench.pages.get("subjects/", params={"q": "nothing"})),
        "page, one subject": timed(lambda: bench.pages.get(f"subjects/{next(commit)}/"), 40),
        "command, trust list": bench.command("trust", "list"),
        "command, verify --help": bench.command("verify", "--help"),
    }
