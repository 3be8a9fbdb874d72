"""What the repository knows about who wrote a change's lines, and a diff does not show."""

from collections.abc import Iterator, Sequence

from evidence.collector import git
from evidence.formats import git_ai
from evidence.formats.changes import SUBMODULE, Change, File, is_lock_file, key_of, says_something

# Bytes of files that are read for repeats.
LARGEST_FILE = 4 * 2**20
LARGEST_TOTAL = 128 * 2**20


def _contents(files: Sequence[File]) -> Iterator[tuple[File, bytes]]:
    """Each file as the commit has it, unless it is too large."""
    sizes = git.git("cat-file", "--batch-check=%(objectsize)", stdin="".join(f"{file.blob}\n" for file in files))
    chosen = []
    room = LARGEST_TOTAL
    for file, size in zip(files, map(int, sizes.split()), strict=True):
        if size <= min(LARGEST_FILE, room):
            chosen.append((file, size))
            room -= size
    output = git.git_bytes("cat-file", "--batch=", stdin="".join(f"{file.blob}\n" for file, _ in chosen).encode())
    start = 0
    for file, size in chosen:
        yield file, output[start + 1 : start + 1 + size]
        start += size + 2  # a line feed stands on either side


def _note_repeats(file: File, content: bytes) -> None:
    added = {line.new: key_of(line.text) for line in file.added_lines()}
    lines = enumerate(content.decode(errors="backslashreplace").split("\n"), 1)
    kept = {key_of(line) for number, line in lines if number not in added}
    file.repeats = [number for number, key in added.items() if key in kept and says_something(key)]


def add_line_facts(change: Change) -> None:
    changed = [file for file in change.files if file.old_blob and file.added and file.mode != SUBMODULE]
    if changed := [file for file in changed if file.hunks and not is_lock_file(file.path)]:
        for file, content in _contents(changed):
            _note_repeats(file, content)
    claims = git_ai.read_note(git.git("notes", f"--ref={git_ai.NOTES_REF}", "show", change.commit, may_fail=True))
    for file in change.files:
        file.claims = claims.get(file.path, [])
