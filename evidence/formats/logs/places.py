"""What only a file's place in its harness's folder says: which session it is, or which it belongs to."""

from evidence.formats.logs import chats, cline, gemini
from evidence.formats.logs.events import ParsedLog

# The formats whose ids may come from here, so that their bytes cannot give them again.
PLACED_FORMATS = (gemini.HARNESS, chats.CURSOR, cline.HARNESS)
CURSOR_FOLDER = "agent-transcripts"


def place(log: ParsedLog, path: str) -> None:
    *folders, name = path.split("/")
    if log.format == gemini.HARNESS:
        log.parent_id = log.parent_id or gemini.parent_in_path(log, path)
    elif log.format == chats.CURSOR and CURSOR_FOLDER in folders[-3:]:
        # ID.jsonl, ID/ID.jsonl or PARENT/subagents/ID.jsonl
        log.session_id = name.partition(".")[0]
        log.parent_id = folders[-2] if folders[-1] == "subagents" else ""
    elif log.format == cline.HARNESS and folders[-2:-1] == ["tasks"]:
        log.session_id = log.session_id or f"{cline.HARNESS}-{folders[-1]}"


def session_of_side_file(path: str) -> str:
    """The id of the session whose side file has this path, or "" if it is no side file."""
    outer, inner, name = ["", "", *path.split("/")][-3:]
    if inner == "tool-results":  # Claude Code
        return outer
    if outer == "tool-outputs" and inner.startswith("session-"):  # Gemini CLI
        return inner.removeprefix("session-")
    return outer if path.endswith(f"session-state/{outer}/files/{name}") else ""  # Copilot CLI
