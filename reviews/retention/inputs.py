"""Reading what people type into holds, rules and requests."""

import re
from collections.abc import Iterable, Sequence

from apeportal.errors import Invalid
from apeportal.workspaces.models import Workspace
from evidence.formats.addresses import is_digest, read_digest
from evidence.records.models import Note
from reviews.retention.erasure.mentions import replace

LONGEST_NOTE = 5000
MOST_NAMED = 10_000
LONGEST_NAME = 300


def words(text: str) -> list[str]:
    """Splits a pasted list, whatever separates it."""
    return re.findall(r"[^\s,;\"'\ufeff]+", text)


def read_digests(given: Iterable[str], what: str, algorithm: str = "") -> list[str]:
    """Checks a list of digests, and returns each once. `what` names them in errors."""
    digests = list(dict.fromkeys(map(read_digest, given)))
    if len(digests) > MOST_NAMED:
        raise Invalid(f"Name up to {MOST_NAMED:,} {what}s at a time.")
    for number, digest in enumerate(digests, 1):
        if not is_digest(digest, algorithm):
            raise Invalid(
                f"Entry {number} of the {what}s is not a full {algorithm or 'hex'} digest. Give digests only."
            )
    return digests


def read_reason(text: str) -> str:
    """Checks a reason or a legal ground, and returns it without the space around it."""
    text = text.strip()
    if not 0 < len(text) <= LONGEST_NOTE:
        raise Invalid(f"Give a reason, of up to {LONGEST_NOTE:,} characters.")
    return text


def write_reason(workspace: Workspace, text: str) -> Note:
    return Note.write(workspace, read_reason(text))


# The ground that a signed record gives if the approver gave none.
ON_REQUEST = "Erasure request"
# Only words on this list are kept, so that a name is left out without having to be recognised.
VOCABULARY = """
a act after against ai and annex any applicable applies apply are as at authority basis be been bdsg breach by ccpa
child claim claims compliance comply consent controller court cpra credential credentials cra data decision directive
does dpa dpo dsgvo duty erase erased erasure eu floor for forgotten from gdpr granted ground grounds has high in
instruction interest is it its law lawful leak leaked legal legitimate lgpd log logs longer minimum months necessary
needed no not objected objection obligation of officer on or order ordered our outweighs over overrides overriding
period personal pipeda prevails privacy processed processing protection purpose regulation regulator request requested
required requires retention rgpd right risk ruling secret secrets sensitive six special subject supervisory system
takes the their this to uk under unlawful unlawfully voluntary was were with withdrawal withdrawn withdrew yet yields
"""
CITATION = r"(?:art(?:icles?|\.)?|sec(?:tion|\.)?|recital|§) ?\d{1,4}(?:\.\d{1,3})?(?: ?\(\w{1,2}\))*|20[012]\d/\d{2,4}"
KEPT = re.compile(
    rf"(?<![^\s(\"])(?:{CITATION}|{'|'.join(VOCABULARY.split())}|high-risk|six-month)(?=[).,:;\"]*(?:\s|$))[.,:;]?",
    re.IGNORECASE,
)
GAP = "…"
FILLING = ' \r\n().,:;"'
UNCITED = "A ground recorded with the request:"


def legal_wording(text: str, terms: Sequence[str]) -> str:
    """Reduces a ground to its citations and common legal words. Each stretch of anything else becomes an ellipsis."""
    text = replace(text, terms, "?")
    pieces = []
    done = 0
    for kept in KEPT.finditer(text):
        if text[done : kept.start()].strip(FILLING):
            pieces.append(GAP)
        pieces.append(kept[0])
        done = kept.end()
    if not pieces:
        pieces.append(UNCITED)
    if text[done:].strip(FILLING):
        pieces.append(GAP)
    return " ".join(pieces)
