"""Allowing all of a provider's models, with a pattern such as `anthropic/*`, `us.anthropic.*` or `openai:*`.

A model's key drops its provider, so such a pattern is judged by the name as its log spells it. Where that names no
maker, as `claude-opus-4` does not, the model's family tells it.
"""

import re
from collections.abc import Iterable

from apeportal.errors import Invalid
from evidence.formats.components import Kind, fold, key_of
from evidence.formats.globs import like

FAMILIES = {
    "anthropic": ("claude*", "opus", "opus-*", "opusplan", "sonnet", "sonnet-*", "haiku", "haiku-*"),
    "openai": ("gpt-*", "chatgpt-*", "codex-*", "o1", "o1-*", "o3", "o3-*", "o4-*"),
    "google": ("gemini-*", "gemma*"),
    "meta": ("llama*", "meta-llama*", "codellama*"),
    "mistral": ("mistral-*", "mixtral-*", "ministral-*", "magistral-*", "codestral*", "devstral*"),
    "amazon": ("nova-*", "titan-*"),
    "cohere": ("command", "command-*"),
    "deepseek": ("deepseek-*",),
    "xai": ("grok-*",),
}
OTHER_SPELLINGS = {
    "gemini": "google",
    "meta-llama": "meta",
    "mistralai": "mistral",
    "deepseek-ai": "deepseek",
    "x-ai": "xai",
}
REGIONS = {"us", "us-gov", "eu", "apac", "au", "jp", "global"}
# These serve the makers' own models. Any other word before a name may be a publisher, as in `eleutherai/gpt-neox`.
HOSTS = {"amazon-bedrock", "azure", "bedrock", "github-copilot", "groq", "models", "openrouter", "vertex", "vertex_ai"}


def _prefix(name: str) -> set[str]:
    """The providers and regions that stand before a model's key."""
    folded = fold(name)
    before = folded[: folded.rfind(key_of(Kind.MODEL, name))]
    return {OTHER_SPELLINGS.get(word, word) for word in re.split(r"[/:.]", before) if word}


def names_provider(pattern: str) -> bool:
    """Whether its key alone would let in other providers' models. That of `anthropic/claude-*` would not."""
    return key_of(Kind.MODEL, pattern).startswith(("*", "?")) and bool(_prefix(pattern))


def read_model_pattern(typed: str) -> str:
    if not (key := key_of(Kind.MODEL, typed)):
        raise Invalid(f"{typed[:100]!r} names no model. For all of a provider's, end it with *, as in anthropic/*.")
    return fold(typed) if names_provider(typed) else key


def _is_from(name: str, pattern: str) -> bool:
    key = key_of(Kind.MODEL, name)
    known, wanted = _prefix(name), _prefix(pattern)
    if known <= HOSTS | REGIONS:
        known |= {maker for maker, family in FAMILIES.items() if like(key, family)}
    if known.isdisjoint(REGIONS) and wanted - REGIONS:  # most logs do not say where a model ran
        wanted -= REGIONS
    is_theirs = all(any(like(word, [provider]) for word in known) for provider in wanted)
    return is_theirs and like(key, [key_of(Kind.MODEL, pattern)])


def from_provider(name: str, patterns: Iterable[str]) -> bool:
    """Whether one of the patterns that name a provider covers this model."""
    return any(_is_from(name, pattern) for pattern in patterns if names_provider(pattern))
