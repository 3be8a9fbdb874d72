"""The made-up shop's tags, builds and deployments."""

from datetime import timedelta

from evidence.formats.statements import Resource, statement
from evidence.formats.values import sha256, timestamp
from reviews.demo.clone import Clone, collect, publish
from reviews.demo.working_days import DAY, on_a_weekday, stories_begin


def release(clone: Clone, *, is_patch: bool = False) -> None:
    """Tags main if it has moved, signs an image's provenance as a build system would, and deploys the image."""
    commit = clone.git("rev-parse", "main")
    if commit == clone.released:
        return
    clone.released = commit
    clone.minor, clone.patch = (clone.minor, clone.patch + 1) if is_patch else (clone.minor + 1, 0)
    tag = f"v1.{clone.minor}.{clone.patch}"
    clone.git("tag", tag, "main")
    digest = sha256(commit.encode())
    image = Resource(f"registry.example.com/shop/{clone.name}:{tag}", {"sha256": digest})
    provenance = {
        "buildDefinition": {
            "buildType": "https://ci.example.com/image/v1",
            "externalParameters": {},
            "resolvedDependencies": [{"uri": f"git+{clone.url}@refs/tags/{tag}", "digest": {"gitCommit": commit}}],
        },
        "runDetails": {"builder": {"id": "https://ci.example.com"}},
    }
    publish(statement("https://slsa.dev/provenance/v1", [image], provenance))
    rollout = {"staging": clone.now + timedelta(hours=1)}
    if clone.now < stories_begin(clone.today):  # the tour's own releases are still being tried
        rollout["production"] = on_a_weekday(clone.now + DAY, DAY)
    for environment, at in rollout.items():
        if at < clone.today:
            collect("deployed", environment, f"{image.uri}@sha256:{digest}", "--at", timestamp(at))
