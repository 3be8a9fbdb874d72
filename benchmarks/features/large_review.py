"""Reviews of changes that add 5,000 lines in 50 files, each written in one session."""

import secrets
import subprocess
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, timed
from benchmarks.transcripts import Transcript

FILES, LINES_IN_A_FILE = 50, 100
REVIEWS = 6
GIT = ("git", "-c", "user.name=Bench", "-c", "user.email=developer@example.com", "-c", "commit.gpgsign=false")


def _attest_one(bench: Bench, folder: Path, number: int) -> str:
    (tree := folder / f"tree{number}").mkdir()
    transcript = Transcript(secrets.randbits(32), str(tree))
    for file in range(FILES):
        (tree / f"module{file}.py").write_text(content := transcript.source(LINES_IN_A_FILE))
        transcript.work_on(f"module{file}.py", content)
    transcript.call("Bash", {"command": "git push --force origin main"}, "")  # so that it escalates
    (log := folder / "session.jsonl").write_bytes(transcript.data)
    for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "Add the modules")):
        subprocess.run([*GIT, *words], cwd=tree, check=True)
    commit = subprocess.check_output([*GIT, "rev-parse", "HEAD"], cwd=tree, text=True).strip()
    options = (f"--commit={commit}", "--owner=developer@example.com", "--repository=https://example.com/large/review")
    bench.apeportal.run("attest", log, *options, f"--key={folder / 'ci.pem'}", f"--to={folder / 'registry'}", cwd=tree)
    return commit


def measure(bench: Bench) -> dict[str, Any]:
    (folder := bench.folder / f"review-{secrets.token_hex(4)}").mkdir()
    bench.apeportal.run("keygen", folder / "ci")
    bench.apeportal.run("trust", "add", folder / "ci.pub", f"--name={folder.name}")
    commits = [_attest_one(bench, folder, number) for number in range(REVIEWS)]
    bench.command("import", folder / "registry")
    reviews = [f"reviews/{bench.api.get(f'gate/{commit}/').json()['review']}/" for commit in commits]
    unseen = iter(reviews)
    return {
        "page, first view": timed(lambda: bench.pages.get(next(unseen)), REVIEWS - 1),
        "page, later views": timed(lambda: bench.pages.get(reviews[0]), 10),
        "page and all that it loads, later views": timed(lambda: bench.open(reviews[0]), 10),
        "API, who wrote each line": timed(lambda: bench.api.get(f"subjects/{commits[0]}/lines/"), 10),
    }
