"""Rules that an admin switches on and fills in. Each is a CEL expression over the input and its `params`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from apeportal.errors import Invalid
from evidence.formats.addresses import is_digest, read_digest
from evidence.formats.components import Kind, fold, key_of
from evidence.formats.patterns import like
from evidence.formats.statements import NO_AGENT_SESSION
from evidence.formats.values import Json
from reviews.policies.reasons import Effect

# Allowing all of a provider's models, with a pattern such as `anthropic/*`, `us.anthropic.*` or `openai:*`.
#
# A model's key drops its provider, so such a pattern is judged by the name as its log spells it. Where that names no
# maker, as `claude-opus-4` does not, the model's family tells it.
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
    """Whether only its provider narrows the pattern, as in `anthropic/*` but not in `anthropic/claude-*`."""
    return key_of(Kind.MODEL, pattern).startswith(("*", "?")) and bool(_prefix(pattern))


def read_model_pattern(typed: str) -> str:
    if not (key := key_of(Kind.MODEL, typed)):
        raise Invalid(f"{typed[:100]!r} names no model. For all of a provider's, end it with *, as in anthropic/*.")
    return fold(typed) if names_provider(typed) else key


def _is_from(name: str, pattern: str) -> bool:
    key = key_of(Kind.MODEL, name)
    known = _prefix(name)
    wanted = _prefix(pattern)
    if known <= HOSTS | REGIONS:
        known |= {maker for maker, family in FAMILIES.items() if like(key, family)}
    if known.isdisjoint(REGIONS) and wanted - REGIONS:  # most logs do not say where a model ran
        wanted -= REGIONS
    is_theirs = all(any(like(word, [provider]) for word in known) for provider in wanted)
    return is_theirs and like(key, [key_of(Kind.MODEL, pattern)])


def from_provider(name: str, patterns: Iterable[str]) -> bool:
    """Whether one of the patterns that name a provider covers this model."""
    return any(_is_from(name, pattern) for pattern in patterns if names_provider(pattern))


Names = list[str]
SomeNames = Annotated[list[str], Meta(min_length=1)]
COMPARED_KINDS = ("harness", "model", "mcp_server", "tool")


@dataclass(frozen=True)
class Parameter:
    name: str
    label: str
    help: str
    shape: Any = SomeNames
    default: Any = None
    # Gives each entry of a list the spelling that the input has.
    spell: Callable[[str], str] = str.strip


@dataclass(frozen=True)
class ReadyRule:
    """A rule that comes with the portal. Its expression and message are signed, so rewording them voids approvals."""

    title: str
    about: str
    when: str
    message: str
    remedy: str
    effect: Effect = Effect.ESCALATE
    parameters: tuple[Parameter, ...] = ()


def _digest(value: str) -> str:
    if not is_digest(digest := read_digest(value), "sha256"):
        raise Invalid(f"{value[:100]!r} is not a sha256, which has 64 hex digits.")
    return digest


def _kind(value: str) -> str:
    if (kind := value.strip().lower()) not in COMPARED_KINDS:
        raise Invalid(f"{value[:100]!r} is not one of {', '.join(COMPARED_KINDS)}.")
    return kind


def _allowed(kind: Kind, plural: str, example: str, *, always_used: bool = False) -> ReadyRule:
    """An allow-list for one kind of component. `always_used`: every session has one, so naming none fires too."""
    when = (
        f'components.filter(c, c.kind == "{kind}"\n'
        "  && !like(c.key, params.allowed)\n"
        '  && !like(c.key + "@" + c.version, params.allowed)\n'
        "  // Where a version is known, that entry is the one judged.\n"
        '  && (c.version != "" || !components.exists(v,\n'
        '    v.kind == c.kind && v.key == c.key && v.version != "")))'
    )
    if always_used:
        when += f'\n+ (size(logs) == 0 || components.exists(c, c.kind == "{kind}") ? [] : ["none is recorded"])'
    hint = f"One per line, in any letter case. * stands for any text, and NAME@VERSION pins a version: {example}"
    return ReadyRule(
        f"Allowed {plural}",
        f"Only the listed {plural} may appear in a statement or its logs.",
        when,
        f"Not among the allowed {plural}",
        f"Redo the work with allowed {plural}, or ask an admin to allow these.",
        parameters=(
            Parameter(
                "allowed",
                f"Allowed {plural}",
                hint,
                SomeNames if always_used else Names,
                None if always_used else [],
                read_model_pattern if kind == Kind.MODEL else lambda name: key_of(kind, name),
            ),
        ),
    )


ALLOWED_MODELS = "allowed-models"
DEVELOPMENT = 'p.profile == "development"'
READY = {
    "allowed-harnesses": _allowed(Kind.HARNESS, "harnesses", "claude-code@2.*", always_used=True),
    ALLOWED_MODELS: _allowed(Kind.MODEL, "models", "claude-opus-* or anthropic/*", always_used=True),
    "allowed-tools": _allowed(Kind.TOOL, "tools", "mcp:github/*"),
    "allowed-mcp-servers": _allowed(Kind.MCP_SERVER, "MCP servers", "postmark@1.0.15"),
    "mandatory-context": ReadyRule(
        "Mandatory context",
        "Development evidence must list these documents, by digest, among its context.",
        f"params.digests.filter(d, processes.exists(p, {DEVELOPMENT} && !p.context.exists(c, c.sha256 == d)))",
        "Mandatory context is not cited",
        "Give the agent the current version of each mandatory document.",
        parameters=(Parameter("digests", "Documents", "The sha256 of each, one per line.", spell=_digest),),
    ),
    "mandatory-reading": ReadyRule(
        "Mandatory documents were read",
        "The logs must show that the agent read each document that is listed as mandatory under Findings.",
        "facts.documents.unread",
        "The logs show no reading of",
        "Have the agent read each mandatory document before it works.",
        Effect.BLOCK,
    ),
    "named-owner": ReadyRule(
        "A named owner",
        "Every process must name the person who answers for it.",
        'processes.exists(p, p.owner == "" || !like(p.owner, params.owners))',
        "A process names no accepted owner",
        "Attest with --owner and your work address.",
        parameters=(Parameter("owners", "Accepted owners", "One per line, such as *@example.com.", default=["*"]),),
    ),
    "independent-reviewer": ReadyRule(
        "An independent reviewer",
        "Development must name a reviewer who is not its owner, under any alias.",
        f'processes.exists(p, {DEVELOPMENT} && (p.owner == "" || size(p.independent_reviewers) == 0))',
        "Nobody but the owner is named as a reviewer",
        "Wait for a reviewer's sign-off.",
    ),
    "linked-requirement": ReadyRule(
        "A linked requirement",
        "Development must cite the ticket that asked for it.",
        f"processes.exists(p, {DEVELOPMENT} && !p.requirements.exists(r, like(r, params.issues)))",
        "The work is linked to no requirement",
        "Name the ticket in the evidence's custom.requirements.",
        parameters=(Parameter("issues", "Accepted tickets", "One per line, such as *FIN-*.", default=["*"]),),
    ),
    "aligned-logs": ReadyRule(
        "ALIGNED for every log",
        "Each cited log needs alignment evidence from a trusted key, and all of it must say ALIGNED.",
        'logs.filter(l, l.alignment != "ALIGNED")',
        "Not judged ALIGNED",
        "Run the alignment check on each log, and upload its evidence.",
    ),
    "review-agent": ReadyRule(
        "A review agent approves only negligible changes",
        "Its APPROVED stands in for a named reviewer when the class is NEGLIGIBLE. Any other class escalates.",
        'processes.exists(p, p.profile == "review" && p.result == "APPROVED" && p.change_class != "NEGLIGIBLE")',
        "A review agent approved a change that it did not class as NEGLIGIBLE",
        "Wait for a reviewer's sign-off.",
    ),
    NO_AGENT_SESSION: ReadyRule(
        "Accept “no agent session recorded”",
        "Commits by the listed people and bots pass on such a signed statement. Anyone else's escalate.",
        f'processes.filter(p, p.type == "{NO_AGENT_SESSION}" && !like(p.owner, params.owners)).map(p, p.owner)',
        "Not accepted without an agent session",
        "Attest the commit with its session logs, or ask an admin to accept this owner.",
        parameters=(Parameter("owners", "People and bots", "One per line, such as renovate[bot].", default=["*"]),),
    ),
    "undeclared-components": ReadyRule(
        "Undeclared components",
        "What a log shows in use must be declared by a statement that cites it.",
        'components.filter(c, !c.declared && c.use == "used" && c.kind in params.kinds)',
        "A log shows what its statement does not declare",
        "Have the collector list every provider and tool.",
        parameters=(
            Parameter("kinds", "Kinds to compare", "One per line.", default=list(COMPARED_KINDS), spell=_kind),
        ),
    ),
    "distinct-signers": ReadyRule(
        "Several signers",
        "Each process statement must be signed by this many different trusted keys.",
        "processes.exists(p, size(p.signers) < params.count)",
        "Too few trusted keys signed the evidence",
        "Have another trusted signer sign the same statement.",
        Effect.BLOCK,
        (Parameter("count", "Keys needed", "", Annotated[int, Meta(ge=2, le=32)], 2),),
    ),
    "subagent-receipts": ReadyRule(
        "Receipts from subagents",
        "Each delegated session that the orchestrator did not observe needs signed receipts that match what it asked.",
        'facts.receipts.filter(r, r.verdict != "PROCESS_OBSERVABLE" && !(r.verdict == "PROCESS_ATTESTED"\n'
        "  && params.checks.all(c, c in r.safety_checks) && r.metered && r.drift <= double(params.drift) / 100.0))\n"
        '.map(r, r.session + " (" + r.verdict + ")")',
        "A subagent's work is not accounted for",
        "Upload the subagent's receipts, and record the delegation in the orchestrator's evidence.",
        Effect.BLOCK,
        (
            Parameter("checks", "Safety checks that must have passed", "One per line.", Names, []),
            Parameter(
                "drift", "Tolerated drift in resources, in percent", "", Annotated[int, Meta(ge=0, le=10**6)], 20
            ),
        ),
    ),
}


def expression_of(name: str, params: Json) -> str:
    """A ready rule's expression. Approvals are signed over it, so it tests for providers only where one is listed."""
    when = READY[name].when
    if name == ALLOWED_MODELS and any(map(names_provider, params["allowed"])):
        return when.replace("\n", "\n  && !from_provider(c.name, params.allowed)\n", 1)
    return when
