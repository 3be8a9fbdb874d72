import secrets
from typing import Any

from benchmarks import workload
from benchmarks.harness import Bench, timed
from evidence.registries.lookup import open_registry
from evidence.registries.protocol import Credentials, log_path
from tests.servers import S3_KEY, S3_SECRET, docker_registry, seaweedfs

FILES = 300


def _syncs(bench: Bench, name: str, url: str) -> dict[str, Any]:
    registry, first = open_registry(url, Credentials(S3_KEY, S3_SECRET)), 10**8 + secrets.randbelow(10**8)
    for number in range(first, first + FILES):
        session = workload.session(number, 40)
        registry.publish(log_path(session.digest), session.data)
    bench.apeportal.run("registry", "add", name, url, "--user", S3_KEY, "--secret-stdin", stdin=S3_SECRET)
    figures = {
        f"command, sync {FILES} new logs from {name}": bench.command("registry", "sync", name, "--full"),
        f"command, sync {name} with nothing new": bench.command("registry", "sync", name),
        f"page, registry {name}": timed(lambda: bench.pages.get(f"registries/{name}/")),
        f"API, registries with {name}": timed(lambda: bench.api.get("registries/")),
    }
    bench.apeportal.run("registry", "remove", name)
    return figures


def measure(bench: Bench) -> dict[str, Any]:
    (folder := bench.folder / f"registry-{secrets.token_hex(4)}").mkdir()
    figures = _syncs(bench, "folder", str(folder))
    with seaweedfs("bench") as endpoint:
        figures |= _syncs(bench, "s3", f"s3://bench?endpoint={endpoint}")
    with docker_registry() as host:
        figures |= _syncs(bench, "oci", f"oci+http://{host}/bench")
    return figures
