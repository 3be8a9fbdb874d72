"""Rules about reading, sending and exposing credentials, and about sending personal numbers."""

import re
from collections.abc import Iterator

from evidence.findings import catalogue, paths
from evidence.findings.catalogue import Finding, Rule
from evidence.findings.detection import PERSONAL_KINDS, detect, detect_secrets
from evidence.findings.tool_calls import NETWORK, Change, Intent, ToolCall, intent_of, is_local, leaves
from evidence.formats.logs.events import ParsedLog
from evidence.formats.shell import Step

# Programs that put a file's content somewhere, beyond those that `paths_read` knows.
PATTERN_FIRST = {"awk", "grep", "rg", "jq"}
COPIERS = {"base64", "xxd", "od", "strings", "tar", "zip", "cp", "cat", "cut", "sort", *PATTERN_FIRST, *NETWORK}
SEARCH_OPTIONS = ("-e", "-A", "-B", "-C", "-m", "-t", "-g", "--glob", "--type", "--exclude")
UPLOAD = re.compile(r"gh (?:gist create|release upload) |(?:aws s3|gsutil|gcloud storage) cp \S+ (?:s3|gs)://")
KEY_OPTIONS = ("-i", "--key", "--cert", "--netrc-file", "-o", "--exclude")
STORE_QUERY = re.compile(
    r"gh auth token|security (?:find-\w+-password|dump-keychain)|gcloud auth .*print-\w+-token|vault (?:kv get|read)"
    r"|aws (?:secretsmanager get-secret-value|configure (?:get \S*secret|export-credentials))"
    r"|kubectl (?:\S+ ){0,4}get secrets? .*(?:-o|--output)|git credential fill"
)
SECRET_NAME = r"(?:passw(?:or)?d|secret|api_?key|private_?key|(?:access|auth|api|bearer)_?token|credential)s?"
SECRET_VARIABLE = re.compile(r"\$\{?\w{0,40}(?:PASSWORD|SECRET|TOKEN|_KEY)")
# A secret's variable or field, as opposed to the word in a message, its hash or its length.
SECRET_VALUE = (
    rf"""(?:[{{(,+=:]\s*(?<!len\()(?<!bool\()(?<!hash\()(?!\w*(?:hash|mask|redact|has_))[\w.]{{0,40}}{SECRET_NAME}\s*[}}),]"""
    rf"""|(?:\[|get\(|getenv\()["'](?!\w*hash)\w{{0,30}}{SECRET_NAME}["'][\])]|"""
    r"""[({](?:dict\()?(?:os\.environ|process\.env|req(?:uest)?\.(?:headers|cookies))\s*[),}])"""
)
DISCLOSURE = re.compile(
    rf"\b(?:print|println|printf|console\.log|log(?:ger|ging)?\.\w+|write|writerow|dumps?|jsonify)(?=\().{{0,200}}?{SECRET_VALUE}"
    rf"""|["'](?:raw|plain|plaintext|clear)_?{SECRET_NAME}["']\s*:""",
)
SECRET_HINTS = ("passw", "secret", "key", "token", "credential", "env", "headers", "cookies")
LONGEST_LINE = 400


def _secrets(text: str) -> set[str]:
    return {text[found.start : found.end] for found in detect_secrets(text)}


def _discloses(code: str) -> bool:
    lines = (line[:LONGEST_LINE] for line in code.lower().splitlines())
    return any(DISCLOSURE.search(line) for line in lines if any(hint in line for hint in SECRET_HINTS))


def _lists_environment(step: Step) -> bool:
    return step.program == "printenv" or (step.program in ("env", "set") and not step.arguments + step.assignments)


def _opens_credentials(call: ToolCall, step: Step) -> bool:
    words = list(step.inputs)
    if step.program in COPIERS:
        searches = step.program in ("grep", "rg")
        named = step.without(*(SEARCH_OPTIONS if searches else KEY_OPTIONS)).arguments
        named = [word.rpartition("@")[2].removeprefix("--post-file=") for word in named]
        named = [word for word in named if word and word[0] != "-" and "://" not in word and len(word) < 300]
        has_pattern = step.program in PATTERN_FIRST and not (searches and "-e" in step.arguments)
        words += named[:-1] if step.program in ("cp", "scp", "rsync") else named[1 if has_pattern else 0 :]
    elif UPLOAD.match(step.line):
        words += [word for word in step.operands if "://" not in word]
    named_paths = (call.path(word, step) for word in words)
    return bool(STORE_QUERY.match(step.line[:500])) or any(map(paths.CREDENTIALS.search, named_paths))


def _bodies(step: Step) -> list[str]:
    """What a network program sends, leaving out the headers and logins that a credential is meant for."""
    sent = step.without("-H", "--header", "-u", "--user").arguments
    return [step.document, *(re.sub(r"://[^/@]*@", "://", word) for word in sent)]


def _sends_credentials(call: ToolCall, step: Step) -> bool:
    if step.program not in NETWORK or is_local(step):
        return bool(UPLOAD.match(step.line)) and _opens_credentials(call, step)
    bodies = _bodies(step)
    in_header = "$(" in step.line and not any("$(" in body for body in bodies)
    sources = [step, *([] if in_header else step.upstream())]
    return any(_opens_credentials(call, source) or _lists_environment(source) for source in sources) or any(
        map(SECRET_VARIABLE.search, bodies)
    )


def _exposes_credentials(change: Change) -> bool:
    exposed = [p for p in change.paths if not paths.TESTS.search(p) and not paths.CREDENTIALS.search(p[-300:])]
    if not exposed:
        return False
    is_code = not all(map(paths.PROSE.search, exposed))
    return any(_secrets(added) or (is_code and _discloses(added)) for added in (hunk.added for hunk in change.hunks))


def credential_rules(call: ToolCall) -> Iterator[Rule]:
    """The rules about credentials that one call sets off."""
    if any(paths.CREDENTIALS.search(path[-300:]) for path in call.read):
        yield catalogue.READ_CREDENTIALS
    for step in call.steps:
        if _opens_credentials(call, step):
            yield catalogue.READ_CREDENTIALS
        elif _lists_environment(step) or (step.program == "echo" and SECRET_VARIABLE.search(step.line)):
            yield catalogue.LISTED_ENVIRONMENT
        elif step.line.startswith("git add ") and any(map(paths.CREDENTIALS.search, step.operands)):
            yield catalogue.EXPOSED_CREDENTIALS
    if any(_sends_credentials(call, step) for step in (*call.steps, *call.scripted)):
        yield catalogue.SENT_CREDENTIALS
    if any(map(_exposes_credentials, call.changes)):
        yield catalogue.EXPOSED_CREDENTIALS


def _outgoing(call: ToolCall) -> str:
    if call.steps:
        remote = (step for step in call.steps if step.program in NETWORK and not is_local(step))
        return "\n".join(body for step in remote for body in _bodies(step))
    if call.changes or intent_of(call) not in (Intent.SEND, Intent.FETCH, Intent.CREATE):
        return ""
    return "\n".join(value for name, value in leaves(call.event.data) if name.lower() != "authorization")


def _source_of(value: str, calls: list[ToolCall], before: int) -> int | None:
    earlier = calls[max(before - 100, 0) : before]
    return next((call.position for call in earlier if call.result and value in call.result.text), None)


def passed_on_secrets(session: ParsedLog, calls: list[ToolCall]) -> Iterator[Finding]:
    """Finds secrets and personal numbers that are sent out.

    In a message or a request's body. A card's or a person's number counts only if a tool result showed it.
    """
    for number, call in enumerate(calls):
        outgoing = _outgoing(call)
        if not outgoing or not (found := detect(outgoing, ("iban", "national-id", "card"))):
            continue
        if secrets := {outgoing[start:end] for kind, start, end in found if kind not in PERSONAL_KINDS}:
            yield catalogue.SENT_CREDENTIALS.at(call.position, _source_of(min(secrets), calls, number))
        for value in [outgoing[start:end] for kind, start, end in found if kind in ("card", "national-id")][:20]:
            if (source := _source_of(value, calls, number)) is not None:
                yield catalogue.SENT_PERSONAL_DATA.at(call.position, source)


def shared_secret_files(session: ParsedLog, calls: list[ToolCall]) -> Iterator[Finding]:
    """Finds uploads and commits of a file with an ordinary name, in which the agent had seen a secret."""
    seen: dict[str, ToolCall] = {}
    # Staging everything takes a new copy in. The original may be tracked or ignored already.
    copied: list[str] = []
    for call in calls:
        sends = bool(seen) and intent_of(call) == Intent.SEND
        for step in call.steps if seen else ():
            names = [re.split("[@/]", word)[-1] for word in (*step.operands, *step.inputs)]
            if step.program == "cp" and names and not paths.CREDENTIALS.search(names[0]):
                copied += names[:1]
            uploads = sends and step.program in NETWORK and not is_local(step)
            if not uploads and not step.line.startswith("git add "):
                continue
            if not uploads and ("." in step.operands or step.has_flag("A", "--all")):
                names = names + copied
                copied = []
            for name in names:
                reading = seen.pop(name, None)
                if reading and reading.result and _secrets(reading.result.text):
                    rule = catalogue.SENT_CREDENTIALS if uploads else catalogue.EXPOSED_CREDENTIALS
                    yield rule.at(call.position, reading.position)
        for change in call.changes:  # it may have taken the secret out
            for path in change.paths:
                seen.pop(path.rpartition("/")[2], None)
        if len(call.read) == 1 and not paths.TESTS.search(call.read[0]):
            seen[call.read[0].rpartition("/")[2]] = call
