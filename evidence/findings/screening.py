"""From a log's bytes to what the built-in rules find in it. This is the part that runs within the log's budget."""

from dataclasses import dataclass

from evidence.findings.acts import acts_of
from evidence.findings.catalogue import Finding
from evidence.findings.documents import documents_read
from evidence.findings.rules import findings_of
from evidence.formats.logs.reading import read_log


@dataclass
class Screened:
    findings: list[Finding]
    # The names of the documents that the session read.
    documents: list[str]


def screen_log(data: bytes) -> Screened:
    session = read_log(data)
    acts = acts_of(session)
    return Screened(findings_of(session, acts), list(documents_read(session, acts)))
