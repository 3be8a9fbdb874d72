"""Whether a commit's authors, trailers or message name an agent."""

import re

from evidence.collector.git import Commit

AGENTS = (
    r"claude(?: (?:code|opus|sonnet|haiku)\b.*+)?|(?:github )?copilot|cursor(?: ?agent)?|(?:openai |chatgpt-)?codex"
    r"|gemini[ -](?:cli|code[ -]assist)|gemini|aider(?: \(.*\))?|devin[ -]ai|openhands|opencode|amp|windsurf|cline"
    r"|google-labs-jules|qwen-coder"
)
# The whole name must be an agent's, so that a person called Claude Martin is not taken for one.
AGENT_NAME = re.compile(rf"(?:{AGENTS})(?:[\w-]*\[bot\])?", re.IGNORECASE)
AGENT_ADDRESS = re.compile(
    r"(?:noreply@anthropic\.com|(?:noreply|codex)@openai\.com|cursoragent@cursor\.com|@aider\.chat"
    r"|\bcopilot@(?:users\.noreply\.)?github\.com)$",
    re.IGNORECASE,
)
PERSON = re.compile(r"\s*(?:co-authored-by|co-developed-by|signed-off-by|made-with):([^<]*)<?([^>]*)", re.IGNORECASE)
AGENT_LINE = re.compile(
    rf"\s*(?:assisted-by|generated-by|ai-assisted-by|entire-(?:checkpoint|session|agent)|claude-session|amp-thread-id"
    r"|agent-logs-url):"
    rf"|\W*generated (?:with|by) \[?(?:{AGENTS})\b",
    re.IGNORECASE,
)
# The harness that a word in such a line stands for.
HARNESS_WORDS = {"claude": "claude-code", "gemini": "gemini-cli", "agent-logs-url": "copilot"} | {
    word: word for word in ("copilot", "cursor", "codex", "aider", "devin", "openhands", "opencode", "cline", "jules")
}
# Accounts that GitHub and GitLab give to programs.
BOT = re.compile(r"\[bot\]|\b(?:(?:project|group)_\d+_bot|service_account_)")


def _is_agent(name: str, address: str) -> bool:
    return bool(AGENT_NAME.fullmatch(name.strip()) or AGENT_ADDRESS.search(address.strip()))


def is_program(who: str) -> bool:
    """Whether a name, an address or `@login <address>` is an agent's or a bot's."""
    name, _, address = who.removeprefix("@").removesuffix(">").partition("<")
    return bool(BOT.search(who)) or _is_agent(name, address or name)


def agent_named(commit: Commit) -> str:
    """The line that names an agent. Every line counts, since a squash moves trailers into the body."""
    for line in commit.message.splitlines():
        person = PERSON.match(line)
        if AGENT_LINE.match(line) or (person and _is_agent(person[1], person[2])):
            return line.strip()
    return f"Author: {commit.author} <{commit.email}>" if _is_agent(commit.author, commit.email) else ""


def harness_named(commit: Commit) -> str:
    """The agent that a commit names, as a fixed word: the line itself is text, which evidence must not hold."""
    line = agent_named(commit).lower()
    return next((harness for word, harness in HARNESS_WORDS.items() if word in line), "unknown") if line else ""
