"""Check every stored envelope, log and trail entry, and the index, in every workspace unless one is named."""

import argparse
import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from apeportal.commandline import NO, YES, Answer
from apeportal.errors import Invalid
from apeportal.workspaces.actors import Actor
from apeportal.workspaces.models import Workspace
from evidence.formats import dsse
from reviews.operations.audit import audit
from reviews.reports.checkpoints import Checkpoint, read_checkpoints

LARGEST_CHECKPOINT = 2**20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="a checkpoint kept outside the portal, or a folder that holds some; repeats",
    )


def _envelopes(path: Path) -> Iterator[dsse.Envelope]:
    for file in path.rglob("*") if path.is_dir() else [path.resolve(strict=True)]:
        if file.is_file() and file.stat().st_size <= LARGEST_CHECKPOINT:
            with contextlib.suppress(Invalid):
                yield dsse.parse_envelope(file.read_bytes())


def _checkpoints(workspaces: list[Workspace], paths: list[Path]) -> dict[Workspace, list[Checkpoint]]:
    outside: dict[Workspace, list[Checkpoint]] = {workspace: [] for workspace in workspaces}
    for path in paths:
        found = {workspace: list(read_checkpoints(workspace, _envelopes(path))) for workspace in workspaces}
        if not any(found.values()):
            raise Invalid(f"{path} holds no checkpoint that an audited workspace signed for its own trail.")
        for workspace, checkpoints in found.items():
            outside[workspace] += checkpoints
    return outside


def run(args: argparse.Namespace) -> Answer:
    workspaces = [args.actor.workspace] if args.names_workspace else list(Workspace.objects.order_by("name"))
    problems = []
    count = 0
    checked: Counter[str] = Counter()
    for workspace, outside in _checkpoints(workspaces, args.checkpoint).items():
        result = audit(Actor.operator(workspace), outside)
        prefix = f"Workspace {workspace}: " if len(workspaces) > 1 else ""
        problems += [prefix + problem for problem in result.problems]
        count += result.count
        checked.update(result.checked)
    names = [workspace.name for workspace in workspaces]
    totals = ", ".join(f"{name.replace('_', ' ')}: {total:,}" for name, total in checked.items())
    summary = f"Checked {totals}, in {', '.join(names)}. Problems: {count or 'none'}."
    data = {"problems": problems, "count": count, "checked": checked, "workspaces": names}
    return Answer("\n".join([*problems, summary]), data, NO if count else YES)
