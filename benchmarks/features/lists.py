"""Every page in the menu, and each sort, filter and search of the subject and session lists."""

import re
from functools import partial
from typing import Any

from benchmarks import workload
from benchmarks.harness import Bench, timed

SEARCHES = ("nothing", "developer17@", "service21", "example", workload.commit_id(1)[:7])
SUBJECTS = ("sort=repository", "sort=-owner", "verdict=pass", "verdict=escalate", "verdict=block")
SESSIONS = (
    *("sort=ended", "sort=-events", "sort=-calls", "format=ape", "format=codex", "state=present", "state=missing"),
    *("standing=attested", "standing=unattested", "standing=partly+unreadable"),
)


def measure(bench: Bench) -> dict[str, Any]:
    either = ("", f"after={bench.sessions // 4}", *(f"q={words}" for words in SEARCHES))
    menu = bench.pages.get("").text.partition('id="menu"')[2].partition("</nav>")[0]
    addresses = [
        *dict.fromkeys(re.findall(r'href="/w/default/([^"]*)"', menu)),
        *("verdict-chart/?days=30", "verdict-chart/?days=365"),
        *(f"subjects/?{query}" for query in (*either, *SUBJECTS, "verdict=escalate&q=developer10@")),
        *(f"sessions/?{query}" for query in (*either, *SESSIONS)),
    ]
    return {f"page, /{address.removesuffix('?')}": timed(partial(bench.pages.get, address)) for address in addresses}
