"""The made-up shop's tags, builds and deployments."""

from collections import defaultdict
from datetime import datetime, timedelta

import msgspec

from evidence.collector.history import history_statement
from evidence.formats.addresses import repository_name
from evidence.formats.releases import Deployment, History, Tag
from evidence.formats.statements import DEPLOYMENT, Resource, statement
from evidence.formats.values import sha256
from reviews.demo.company import ALTERED, FORGE, MISLED, UNREVIEWED, Company, Made

UNMERGED = (ALTERED, MISLED, UNREVIEWED)
# How long after its commit a release reaches each environment.
DELAYS = {"staging": timedelta(hours=1), "production": timedelta(days=2)}


def _build_and_deploy(company: Company, made: Made, tag: str) -> None:
    name = made.task.repository
    image = Resource(f"registry.example.com/shop/{name}:{tag}", {"sha256": sha256(made.commit.encode())})
    source = {"uri": f"git+{FORGE}/{name}@refs/tags/{tag}", "digest": {"gitCommit": made.commit}}
    provenance = {
        "buildDefinition": {
            "buildType": "https://ci.example.com/image/v1",
            "externalParameters": {},
            "resolvedDependencies": [source],
        },
        "runDetails": {"builder": {"id": "https://ci.example.com"}},
    }
    company.sign(statement("https://slsa.dev/provenance/v1", [image], provenance))
    for environment, delay in DELAYS.items():
        if (at := made.at + delay) < company.now:
            company.sign(statement(DEPLOYMENT, [image], msgspec.to_builtins(Deployment(environment, at))))


def _history(name: str, commits: list[Made], now: datetime) -> History:
    """Each merged commit is a release."""
    history = History(repository_name(f"{FORGE}/{name}"), now, branch="main", has_all_tags=True)
    for made in commits:
        history.commits.append(f"{made.commit} {history.head or ''}".strip())
        if made.task not in UNMERGED:
            history.head = made.commit
            history.tags[f"v1.{len(history.tags)}"] = Tag(made.commit)
    return history


def ship(company: Company) -> None:
    """Signs each repository's history, and an image and its deployments for each tag."""
    by_repository = defaultdict(list)
    for made in sorted(company.made, key=lambda made: made.at):
        by_repository[made.task.repository].append(made)
    for name, commits in by_repository.items():
        history = _history(name, commits, company.now)
        company.sign(history_statement(history))
        tags = {tag.commit: tag_name for tag_name, tag in history.tags.items() if tag}
        for made in commits:
            if made.commit in tags:
                _build_and_deploy(company, made, tags[made.commit])
