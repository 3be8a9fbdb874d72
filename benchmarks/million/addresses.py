"""Every page's address, with the sorts, filters and searches that people use."""

import re
from collections.abc import Iterator
from datetime import timedelta

from django.urls import URLResolver, get_resolver
from django.utils import timezone

from apeportal.trail.models import Entry
from apeportal.workspaces.models import Workspace
from benchmarks.features.releases import REPOSITORY
from benchmarks.workload import COMMON_TOOL, RARE_TOOL, commit_id
from evidence.impact.models import TextHit
from evidence.records.models import Envelope, Log, Session, Subject
from evidence.releases.models import Tag
from evidence.runtime.models import Execution
from reviews.gate.models import Review
from reviews.retention.models import Item

ARGUMENT = re.compile(r"<[^>]+>")
# Files to download. `$` stands for a route's end.
DOWNLOADS = ("/export/", "/exports/", "/zip/", "/bundle/", "/cyclonedx/", "/letter/", ">/summary/", "frozen/<int:pk>/$")
SEARCHES = ("nothing", "developer17@", "service21", "example", "rounded+twice", "part+998", commit_id(1)[:7])
REPOSITORIES = ("repository=git.example.com/shop/service7", "repository=git.example.com/*", "repository=nothing")


def _routes(resolver: URLResolver, prefix: str = "") -> Iterator[str]:
    for entry in resolver.url_patterns:
        if isinstance(entry, URLResolver):
            yield from _routes(entry, prefix + str(entry.pattern))
        else:
            yield prefix + str(entry.pattern)


def _arguments(workspace: Workspace) -> dict[str, list[tuple[object, ...]]]:
    """By the start of a route, the values for its arguments. Logs and commits are originals, which have bodies."""
    review = Review.objects.of(workspace).filter(state=Review.State.OPEN).latest("pk")
    log = Log.objects.of(workspace).filter(format="ape", state=Log.State.PRESENT, restricted=False).latest("pk")
    tags = Tag.objects.of(workspace).order_by("pk")
    item = Item.objects.of(workspace).latest("pk")
    return {
        "subjects/": [(commit_id(0),)],
        "gate/": [(commit_id(0),)],
        "sessions/": [(log.digest, 0, 0)],
        "evidence/": [(Envelope.objects.of(workspace).latest("pk").digest,)],
        "executions/<uuid": [(Execution.objects.of(workspace).latest("started_at").pk,)],
        "reviews/": [(review.pk,)],
        "releases/": [(tags[len(tags) // 2].commit,)],
        "impact/text/": [(1, TextHit.objects.of(workspace).latest("pk").log.digest)],
        "erasures/<int:pk>/passages": [(item.erasure_id, item.pk)],
        "erasures/": [(1, 1), (2, 1)],
        "holds/": [(1,), (2,)],
        "": [(1, 1)],
    }


def _queries(workspace: Workspace) -> dict[str, list[str]]:
    def middle(model: type[Subject | Session | Entry]) -> str:
        ids = model.objects.of(workspace).values_list("pk", flat=True)
        return f"after={ids.filter(pk__gt=ids.latest('pk') // 2).earliest('pk')}"

    long_ago = f"{timezone.now() - timedelta(days=300):%Y-%m-%d}"
    searches = [f"q={words}" for words in SEARCHES]
    common = f"tool={COMMON_TOOL}"
    hits = [common, f"tool={RARE_TOOL}", f"{common}&to={long_ago}", f"{common}&repository={REPOSITORY}"]
    hits += [f"{common}&versions=>9", "signer=workload", "advisory=BENCH-1"]
    return {
        "verdict-chart/": ["days=180", "days=365"],
        "subjects/": [
            *(middle(Subject), *searches, *REPOSITORIES, "sort=repository", "sort=-owner"),
            *("verdict=pass", "verdict=escalate", "verdict=block", "verdict=escalate&q=developer10@"),
        ],
        "sessions/": [
            *(middle(Session), *searches, *REPOSITORIES, "sort=ended", "sort=-events", "sort=-calls"),
            *("format=ape", "format=codex", "state=erased", "state=missing", "harness=cursor", "model=vendor/model-1"),
            *("standing=attested", "standing=unattested", "standing=partly+unreadable"),
        ],
        "trail/": [
            *(middle(Entry), "who=second", "who=nobody", "action=review", "action=hold", f"until={long_ago}"),
            *(f"target={commit_id(1)}", "target=1"),
        ],
        "impact/": hits,
        "impact/hits/": hits,
        "impact/summary/": hits,
        "impact/suggestions/": ["q=tool1"],
        "incidents/new/": [common],
        "incidents/1/": [
            *("sort=-ended", "sort=triage", "sort=-triage", "status=possible", "triage=cleared", "triage=untriaged"),
            *("triage=compromised", "q=service7", "q=nothing", "page=100"),
        ],
        "releases/": ["incident=1"],
        "erasures/2/": ["sort=-matches"],
        "reviews/": ["view=mine", "view=overdue", "view=decided", "view=all", "q=nothing", *REPOSITORIES, "page=20"],
        "findings/": ["effect=escalate", "rule=edited-ci", "page=100"],
        "gate/": ["q=nothing", "verdict=block", *REPOSITORIES],
        "executions/": ["q=nothing", "sort=-events", "status=failed"],
    }


def addresses(workspace: Workspace) -> list[str]:
    """Relative to the workspace. Some take only a POST, or name something that this portal lacks."""
    arguments, queries = _arguments(workspace), _queries(workspace)
    found = []
    for route in sorted(set(_routes(get_resolver()))):
        is_download = any(part in f"{route}$" for part in DOWNLOADS)
        if is_download or route.lstrip("^").startswith(("api/", "accounts/", "healthz")):
            continue
        for values in next(rows for start, rows in arguments.items() if route.startswith(start)):
            path = ARGUMENT.sub("{}", route).format(*values)
            found += [path, *(f"{path}?{query}" for query in queries.get(path, ()))]
    return list(dict.fromkeys(found))
