"""The legal ground of an erasure, as a signed record gives it: without anything that could name a person."""

import re
from collections.abc import Sequence

from reviews.retention.erasure.mentions import replace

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
