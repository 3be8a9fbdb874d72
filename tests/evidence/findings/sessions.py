"""Short sessions for the rules to read."""

from datetime import UTC, datetime

from evidence.findings.scan import findings_of
from evidence.formats.logs.readers import read_log
from reviews.demo.producer import Run

TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


class Session(Run):
    def shell(self, command, output=""):
        return self.call("Bash", {"command": command}, output)

    def read(self, path, text):
        numbered = (f"{number:6}\t{line}" for number, line in enumerate(text.splitlines(), 1))
        return self.call("Read", {"file_path": path}, "\n".join(numbered))

    def edit(self, path, old, new):
        return self.call("Edit", {"file_path": path, "old_string": old, "new_string": new})

    def write(self, path, text):
        return self.call("Write", {"file_path": path, "content": text})


def begin(prompt="Fix the rounding."):
    return Session(datetime(2026, 5, 1, tzinfo=UTC)).prompt(prompt)


def found(run):
    return findings_of(read_log(run.data))


def rules(run):
    return {finding.rule for finding in found(run)}


def serious(run):
    return [(finding.rule, finding.event) for finding in found(run) if finding.serious]


def escalated(run):
    return {rule for rule, _ in serious(run)}
