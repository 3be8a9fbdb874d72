"""Rules about reading, sending and exposing credentials, and about sending personal numbers."""

import re
from collections.abc import Iterator

from evidence.findings import catalogue
from evidence.findings import paths as places
from evidence.findings.catalogue import Finding, Rule
from evidence.findings.detection import PERSONAL_KINDS, detect, detect_secrets
from evidence.findings.tool_calls import NETWORK, Act, Change, Intent, intent_of, is_local, leaves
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


def _opens_credentials(act: Act, step: Step) -> bool:
    words = list(step.inputs)
    if step.program in COPIERS:
        searches = step.program in ("grep", "rg")
        named = step.without(*(SEARCH_OPTIONS if searches else KEY_OPTIONS)).arguments
        named = [word.rpartition("@")[2].removeprefix("--post-file=") for word in named]
        named = [word for word in named if word and word[0] != "-" and "://" not in word and len(word) < 300]
        has_pattern = step.program in PATTERN_FIRST and not (searches and "-e" in step.arguments)
        words += named[:-1] if step.program in ("cp", "scp", "rsync") else named[has_pattern:]
    elif UPLOAD.match(step.line):
        words += [word for word in step.operands if "://" not in word]
    paths = (act.path(word, step) for word in words)
    return bool(STORE_QUERY.match(step.line[:500])) or any(map(places.CREDENTIALS.search, paths))


def _bodies(step: Step) -> list[str]:
    """What a network program sends, leaving out the headers and logins that a credential is meant for."""
    sent = step.without("-H", "--header", "-u", "--user").arguments
    return [step.document, *(re.sub(r"://[^/@]*@", "://", word) for word in sent)]


def _sends_credentials(act: Act, step: Step) -> bool:
    if step.program not in NETWORK or is_local(step):
        return bool(UPLOAD.match(step.line)) and _opens_credentials(act, step)
    bodies = _bodies(step)
    in_header = "$(" in step.line and not any("$(" in body for body in bodies)
    sources = [step, *([] if in_header else step.upstream())]
    return any(_opens_credentials(act, source) or _lists_environment(source) for source in sources) or any(
        map(SECRET_VARIABLE.search, bodies)
    )


def _exposes_credentials(change: Change) -> bool:
    paths = [p for p in change.paths if not places.TESTS.search(p) and not places.CREDENTIALS.search(p[-300:])]
    if not paths:
        return False
    is_code = not all(map(places.PROSE.search, paths))
    return any(_secrets(added) or (is_code and _discloses(added)) for added in (hunk.added for hunk in change.hunks))


def credential_rules(act: Act) -> Iterator[Rule]:
    if any(places.CREDENTIALS.search(path[-300:]) for path in act.read):
        yield catalogue.READ_CREDENTIALS
    for step in act.steps:
        if _opens_credentials(act, step):
            yield catalogue.READ_CREDENTIALS
        elif _lists_environment(step) or (step.program == "echo" and SECRET_VARIABLE.search(step.line)):
            yield catalogue.LISTED_ENVIRONMENT
        elif step.line.startswith("git add ") and any(map(places.CREDENTIALS.search, step.operands)):
            yield catalogue.EXPOSED_CREDENTIALS
    if any(_sends_credentials(act, step) for step in (*act.steps, *act.scripted)):
        yield catalogue.SENT_CREDENTIALS
    if any(map(_exposes_credentials, act.changes)):
        yield catalogue.EXPOSED_CREDENTIALS


def _outgoing(act: Act) -> str:
    if act.steps:
        remote = (step for step in act.steps if step.program in NETWORK and not is_local(step))
        return "\n".join(body for step in remote for body in _bodies(step))
    if act.changes or intent_of(act) not in (Intent.SEND, Intent.FETCH, Intent.CREATE):
        return ""
    return "\n".join(value for name, value in leaves(act.event.data) if name.lower() != "authorization")


def _source_of(value: str, acts: list[Act], before: int) -> int | None:
    earlier = acts[max(before - 100, 0) : before]
    return next((act.position for act in earlier if act.result and value in act.result.text), None)


def passed_on_secrets(session: ParsedLog, acts: list[Act]) -> Iterator[Finding]:
    """In a message or a request's body. A card's or a person's number counts only if a tool result showed it."""
    for number, act in enumerate(acts):
        outgoing = _outgoing(act)
        if not outgoing or not (found := detect(outgoing)):
            continue
        if secrets := {outgoing[start:end] for kind, start, end in found if kind not in PERSONAL_KINDS}:
            yield catalogue.SENT_CREDENTIALS.at(act.position, _source_of(min(secrets), acts, number))
        for value in [outgoing[start:end] for kind, start, end in found if kind in ("card", "national-id")][:20]:
            if (source := _source_of(value, acts, number)) is not None:
                yield catalogue.SENT_PERSONAL_DATA.at(act.position, source)


def shared_secret_files(session: ParsedLog, acts: list[Act]) -> Iterator[Finding]:
    """A file with an ordinary name, in which the agent had seen a secret, is uploaded or staged for a commit."""
    seen: dict[str, Act] = {}
    # Staging everything takes a new copy in. The original may be tracked or ignored already.
    copied: list[str] = []
    for act in acts:
        sends = bool(seen) and intent_of(act) == Intent.SEND
        for step in act.steps if seen else ():
            names = [re.split("[@/]", word)[-1] for word in (*step.operands, *step.inputs)]
            if step.program == "cp" and names and not places.CREDENTIALS.search(names[0]):
                copied += names[:1]
            uploads = sends and step.program in NETWORK and not is_local(step)
            if not uploads and not step.line.startswith("git add "):
                continue
            if not uploads and ("." in step.operands or step.has_flag("A", "--all")):
                names, copied = names + copied, []
            for name in names:
                reading = seen.pop(name, None)
                if reading and reading.result and _secrets(reading.result.text):
                    rule = catalogue.SENT_CREDENTIALS if uploads else catalogue.EXPOSED_CREDENTIALS
                    yield rule.at(act.position, reading.position)
        for change in act.changes:  # it may have taken the secret out
            for path in change.paths:
                seen.pop(path.rpartition("/")[2], None)
        if len(act.read) == 1 and not places.TESTS.search(act.read[0]):
            seen[act.read[0].rpartition("/")[2]] = act
