"""The made-up shop's tags, builds and deployments."""

from datetime import timedelta

from evidence.formats.statements import Resource, statement
from evidence.formats.values import sha256, timestamp
from reviews.demo.clone import Clone, collect, publish

# How long after its commit a release reaches each environment.
DELAYS = {"staging": timedelta(hours=1), "production": timedelta(days=2)}


def release(clone: Clone) -> None:
    """Tags HEAD, signs an image's provenance as a build system would, and deploys the image."""
    tag = f"v1.{len(clone.git('tag').split())}"
    clone.git("tag", tag)
    commit = clone.git("rev-parse", "HEAD")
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
    for environment, delay in DELAYS.items():
        if (at := clone.now + delay) < clone.today:
            collect("deployed", environment, f"{image.uri}@sha256:{digest}", "--at", timestamp(at))
