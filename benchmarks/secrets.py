"""Misses on made-up tokens, and hits in a folder of real logs: python -m benchmarks.secrets [FOLDER]"""

import sys
from collections import defaultdict
from pathlib import Path

from evidence.findings.detection import mask_secrets
from evidence.findings.scanner import hide_secrets, scan_for_secrets
from evidence.formats.logs.readers import UNKNOWN_FORMAT, read_log
from evidence.formats.values import as_text
from tests.made_up_tokens import COMMON, RARER, made_up

TOKENS_EACH = 20


def show_misses() -> None:
    for group, shapes in (("common", COMMON), ("rarer", RARER)):
        tokens = [made_up(shape, seed) for shape in shapes.values() for seed in range(TOKENS_EACH)]
        for where, mask in (("collector", mask_secrets), ("server", hide_secrets)):
            missed = sum(token[-12:] in mask(f"It printed {token} and stopped.") for token in tokens)
            print(f"{len(shapes)} {group} providers, {where}: missed {missed} of {len(tokens)}")


def show_hits(folder: Path) -> None:
    """Prints kinds and counts only, since a hit may be a real secret."""
    texts: set[str] = set()
    for path in filter(Path.is_file, folder.rglob("*")):
        log = read_log(path.read_bytes())
        if log.format != UNKNOWN_FORMAT:
            texts.update(f"{event.text}\n{as_text(event.data)}" for event in log.events)
    values = defaultdict(set)
    for text in texts:
        for kind, start, end in scan_for_secrets(text):
            values[kind].add(text[start:end])
    counts = {kind: len(found) for kind, found in values.items()}
    print(
        f"{len(texts):,} distinct events, {sum(map(len, texts)) / 1e6:.0f} MB: {sum(counts.values())} values {counts}"
    )


if __name__ == "__main__":
    show_misses()
    if len(sys.argv) > 1:
        show_hits(Path(sys.argv[1]))
