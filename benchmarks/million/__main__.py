"""Time every page of a large portal, whose rows are copies of a small one's: python -m benchmarks.million"""

import argparse
import atexit
import json
import logging
import os
import shutil
import tempfile
from pathlib import Path

from apeportal.core import source


def _keep_versions(file: Path) -> None:
    """Other code would find every verdict of a kept portal stale. So each version stays what it was at the start."""
    versions = json.loads(file.read_text()) if file.exists() else {}
    digest_now = source.source_digest

    def first_digest(*packages: str) -> str:
        digest = versions.setdefault(" ".join(packages), digest_now(*packages))
        file.write_text(json.dumps(versions))
        return digest

    source.source_digest = first_digest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the addresses to time")
    parser.add_argument("--sessions", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="work in this folder, and reuse the portal that is there")
    parser.add_argument("--user", default="bench", help="the member who reads the pages")
    parser.add_argument("--repository", default="*", help="limit that member to this pattern")
    parser.add_argument("--explain", action="store_true", help="print the plans of slow queries")
    args = parser.parse_args()
    folder = args.keep or Path(tempfile.mkdtemp())
    if not args.keep:
        atexit.register(shutil.rmtree, folder)  # after the database has stopped
    os.environ.update(APEPORTAL_HOME=str(folder / "home"), DJANGO_SETTINGS_MODULE="apeportal.settings")
    os.environ.pop("DATABASE_URL", None)  # copies must never land in a real portal
    folder.mkdir(parents=True, exist_ok=True)
    _keep_versions(folder / "versions.json")
    from apeportal.local import boot

    operator = boot.operator("default")
    from benchmarks.million import timing

    logging.getLogger("django.request").setLevel(logging.ERROR)
    if not timing.is_built(operator):
        timing.build(operator, args.sessions)
    timing.limit_reader(operator, args.user, args.repository)
    timing.time_pages(operator, args.user, args.only, args.runs, explain=args.explain)


if __name__ == "__main__":
    main()
