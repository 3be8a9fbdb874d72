"""Telling from an evaluator's token count whether it read a whole question.

Some servers, Ollama among them, cut a question that is longer than the model's context, and answer as if they had not.
"""

import re

# Tokenizers first split a text into pieces about like these, and no token spans two.
PIECE = re.compile(
    r"[^\w\n]?_?(?:[\u2e80-\ud7ff]{1,3}|[^\W\d_]{1,12})"  # a word with the mark before it
    r"|\d{1,3}"
    r"|[^\w\s]+"
)
# A question of this many bytes fits the smallest default context, which is Ollama's 4,096 tokens.
ALWAYS_FITS = 6_000
# Adding this to a question raises its count by at least that much, unless the server cuts it.
PADDING = " and" * 32
PADDING_TOKENS = 16


def fewest_in(text: str) -> int:
    return len(PIECE.findall(text)) * 9 // 10


def estimate_for(text: str) -> int:
    return len(text.encode()) // 3


def could_be_a_limit(tokens: int) -> bool:
    """Whether a cut question could have this count: a round context, or half of one, give or take a few tokens."""
    return tokens > 1_000 and any((tokens + 8) % step <= 16 for step in (500, 512))
