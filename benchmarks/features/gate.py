import itertools
import random
from typing import Any

from benchmarks import workload
from benchmarks.harness import PASSWORD, Bench, timed

# The last rule fires for one repository, which only this benchmark asks about.
POLICY = """\
rules:
  - {name: owner, ready: named-owner}
  - {name: models, ready: allowed-models, params: {allowed: ["*"]}}
  - {name: servers, ready: allowed-mcp-servers, params: {allowed: ["*"]}}
  - {name: everything, when: 'repository.endsWith("/reviewed")', effect: escalate, message: Everything is reviewed}
"""
REPOSITORY = "git.example.com/bench/reviewed"
ELSEWHERE = "git.example.com/bench/other"
REVIEWS = 100


def measure(bench: Bench) -> dict[str, Any]:
    numbers = random.Random(4).sample(range(bench.sessions // 2), REVIEWS)
    commits = [workload.commit_id(number) for number in numbers]
    commit = itertools.cycle(commits)
    (policy := bench.folder / "policy.yaml").write_text(POLICY)

    def ask(repository: str = "") -> Any:
        return bench.api.get(f"gate/{next(commit)}/", params={"repository": repository}).json()

    timed(ask, REVIEWS - 1)
    figures = {
        "API, gate": timed(ask, REVIEWS - 1),
        "command, gate": bench.command("gate", commits[0]),
        "command, remote gate": bench.command("gate", commits[0], "--url", bench.url, "--token", bench.token),
        "command, try 4 rules on 1,000 subjects": bench.command("policy", "try", policy),
    }
    bench.api.put("policy/", content=POLICY)
    figures["API, gate that works out 4 rules and opens a review"] = timed(lambda: ask(REPOSITORY), REVIEWS - 1)
    figures["API, gate that works out 4 rules and passes"] = timed(lambda: ask(ELSEWHERE), REVIEWS - 1)
    reviews = [bench.api.get(f"reviews/{ask(REPOSITORY)['review']}/").json() for _ in range(6)]
    waiting = iter(reviews)

    def sign() -> None:
        review = next(waiting)
        fields = {"decision": "approve", "reason": "Timed.", "basis": review["basis"], "password": PASSWORD}
        bench.api.post(f"reviews/{review['id']}/sign-off/", json=fields)

    figures |= {
        "page, review queue": timed(lambda: bench.pages.get("reviews/")),
        "page, one review": timed(lambda: bench.pages.get(f"reviews/{reviews[0]['id']}/")),
        "page, policy": timed(lambda: bench.pages.get("policy/")),
        "page, gate": timed(lambda: bench.pages.get("gate/")),
        "API, one review": timed(lambda: bench.api.get(f"reviews/{reviews[0]['id']}/")),
        "page, my processes": timed(lambda: bench.pages.get("mine/")),
        "API, sign-off with a password": timed(sign, 5),
    }
    bench.api.put("policy/", content="rules: []")
    return figures
