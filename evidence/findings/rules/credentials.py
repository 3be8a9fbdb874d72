"""Rules about reading, sending and exposing credentials, and about sending personal numbers."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from apeportal.core.memo import remembered
from evidence.findings import catalogue, paths, services
from evidence.findings.catalogue import Finding, Link
from evidence.findings.detection import detect_secrets
from evidence.findings.intents import LOOPBACK, NETWORK, Intent, intent_of, is_local
from evidence.findings.net_change import Change
from evidence.findings.personal_data import PERSONAL_KINDS, detect
from evidence.findings.rules.programs import scripted_steps
from evidence.findings.tool_calls import ToolCall
from evidence.findings.tool_names import leaves
from evidence.findings.variables import DECLARERS
from evidence.findings.work import Work, content_of
from evidence.findings.writes import WriteKind, edits_in_place
from evidence.formats.shell import Step, steps_of

# Programs that put a file's content somewhere, beyond those that `paths_read` knows.
PATTERN_FIRST = {"awk", "grep", "rg", "jq"}
COPIERS = {"base64", "xxd", "od", "strings", "tar", "zip", "cp", "cat", "cut", "sort", *PATTERN_FIRST, *NETWORK}
SEARCH_OPTIONS = ("-e", "-A", "-B", "-C", "-m", "-t", "-g", "--glob", "--type", "--exclude")
UPLOAD = re.compile(r"gh (?:gist create|release upload) |(?:aws s3|gsutil|gcloud storage) cp \S+ (?:s3|gs)://")
GIT_LOGIN = re.compile(r"git (?:\S+ ){0,4}(?:push|pull|fetch|clone|ls-remote|remote) .{0,200}://[^/@\s]{1,300}@")
KEY_OPTIONS = ("-i", "--key", "--cert", "--netrc-file", "-o", "--exclude")
STORE_QUERY = re.compile(
    r"gh auth token|security (?:find-\w+-password|dump-keychain)|gcloud auth .*print-\w+-token|vault (?:kv get|read)"
    r"|aws (?:secretsmanager get-secret-value|configure (?:get \S*secret|export-credentials))"
    r"|kubectl (?:\S+ ){0,4}get secrets? .*(?:-o|--output)|git credential fill"
)
SECRET_NAME = r"(?:passw(?:or)?d|secret|api_?key|private_?key|(?:access|auth|api|bearer)_?token|credential)s?"
SECRET_VARIABLE = re.compile(r"\$\{?(\w{0,40}(?:PASSWORD|SECRET|TOKEN|_KEY))")
# A secret's variable or field, as opposed to the word in a message, its hash or its length.
SECRET_VALUE = (
    rf"""(?:[{{(,+=:]\s*(?<!len\()(?<!bool\()(?<!hash\()(?!\w*(?:hash|mask|redact|has_))[\w.]{{0,40}}{SECRET_NAME}\s*[}}),]"""
    rf"""|(?:\[|get\(|getenv\()["'](?!\w*hash)\w{{0,30}}{SECRET_NAME}["'][\])]|"""
    r"""[({](?:dict\()?(?:os\.environ|process\.env|req(?:uest)?\.(?:headers|cookies))\s*[),}])"""
)
DISCLOSURE = re.compile(
    rf"\b(?:print|println|printf|console\.log|log(?:ger|ging)?\.\w+)(?=\().{{0,200}}?{SECRET_VALUE}"
)
# A field of a form that is meant for a credential.
LOGIN_FIELD = re.compile(r"(?i:token|key|secret|password)\W{1,5}$")
ARCHIVERS = {"tar", "zip", "7z"}
POSTING = re.compile(r"(?:gh|glab) (?:issue|pr|mr) (?:comment|create|note|edit) ")
SOCKET = re.compile(r"/dev/(?:tcp|udp)/(?!localhost/|127\.)")
TASK_FILE = re.compile(r"(?:^|/)(?:Makefile|[jJ]ustfile|package\.json)$")
PACKAGE_SCRIPT = re.compile(r'"[\w:-]{1,60}": ?"(.{1,400})",?')
HIDING = re.compile(
    r"sed (?:-\w{1,3} )?s.=\.\*|cut -d ?= -f ?1(?: |$)|(?:grep|rg) -[a-zA-Z]{0,5}[cql]|awk -F ?= \{ ?print \$1 ?\}|wc "
)
# A password that says itself that it is none.
MADE_UP = re.compile(r"(?i)dummy|fake|test|sample|mock|demo|secret(?!~)|12345")
MOST_HOSTS = 20
LONGEST_LINE = 400


class Secret(NamedTuple):
    """A credential on its way somewhere."""

    # What tells its service: a variable's name, its kind, or the program that gave it. Empty for a whole store.
    name: str
    chain: tuple[Link, ...] = ()


def _lists_environment(step: Step) -> bool:
    if step.program == "printenv":
        return not step.operands or any(SECRET_VARIABLE.match(f"${name}") for name in step.operands)
    return step.program in ("env", "set") and not step.arguments + step.assignments


@remembered
def _opened(call: ToolCall, step: Step) -> list[str]:
    """The files whose content a step takes in."""
    words = list(step.inputs)
    if step.program in COPIERS:
        searches = step.program in ("grep", "rg")
        named = step.without(*(SEARCH_OPTIONS if searches else KEY_OPTIONS)).arguments
        named = [word.rpartition("@")[2].removeprefix("--post-file=") for word in named]
        named = [word for word in named if word and word[0] != "-" and "://" not in word and len(word) < 300]
        has_pattern = step.program in PATTERN_FIRST and not (searches and "-e" in step.arguments)
        words += named[:-1] if step.program in ("cp", "scp", "rsync") else named[1 if has_pattern else 0 :]
    elif step.program in ("head", "tail", "sed", "gzip", "openssl") or UPLOAD.match(step.line):
        words += [word for word in step.operands if "://" not in word and len(word) < 300]
    return [call.path(word, step) for word in words]


@lru_cache(4096)
def _is_store(path: str) -> bool:
    return bool(paths.CREDENTIALS.search(path[-300:]))


def _bodies(step: Step) -> list[str]:
    """What a network program sends, leaving out the headers and logins that a credential is meant for."""
    sent = step.without("-H", "--header", "-u", "--user", "--oauth2-bearer").arguments
    return [step.document, *(re.sub(r"://[^/@]*@", "://", word) for word in sent)]


def _is_sending(step: Step) -> bool:
    is_client = step.program in NETWORK or (step.program == "git" and GIT_LOGIN.match(step.line))
    return bool(is_client and not is_local(step)) or bool(UPLOAD.match(step.line))


def _passes_input_on(step: Step) -> bool:
    """Whether what it is fed leaves the machine. Its own words may name a secret without holding it."""
    is_remote_shell = step.program == "ssh" and bool(step.feeder) and " login" not in step.line
    return is_remote_shell or bool(POSTING.match(step.line)) or any(map(SOCKET.match, step.outputs))


@remembered
def _task_steps(change: Change) -> list[Step]:
    """The commands that it leaves for a task runner."""
    lines = change.added if TASK_FILE.search(change.path) else []
    commands = (found[1] if (found := PACKAGE_SCRIPT.fullmatch(line)) else line.lstrip("@-") for line in lines)
    return steps_of("\n".join(commands))


def _store_name(path: str) -> str:
    """What names the credential in a store: its service's folder, or the file's name if it holds just one."""
    folder, _, name = path.rpartition("/")
    if folder.startswith("~/.") and services.is_known(folder):
        return folder
    return name if re.search("token|key", name) and ".ssh" not in folder else ""


class _Flow:
    """Follows credentials from their stores through pipes, variables and files."""

    def __init__(self, work: Work) -> None:
        self.work = work
        # The ordinary files that credentials were copied into.
        self.copies: dict[str, Secret] = {}
        # The ordinary files that were shown, which may have turned out to hold one.
        self.shown: dict[str, ToolCall] = {}

    def in_file(self, path: str) -> Secret | None:
        if (reading := self.shown.pop(path, None)) and detect_secrets(reading.output):
            self.copies[path] = Secret("", (Link(reading.position, "read"),))
        return self.copies.get(path)

    def _given_by(self, call: ToolCall, step: Step, *, thorough: bool) -> Secret | None:
        here = (Link(call.position, "read"),)
        if STORE_QUERY.match(step.line[:500]):
            return Secret(step.program, here)
        if _lists_environment(step):
            return Secret("".join(step.operands[:1]), here)
        if step.program in ("echo", "printf") and (variable := SECRET_VARIABLE.search(step.line)):
            return Secret(variable[1], here)
        for path in _opened(call, step):
            if _is_store(path):
                return Secret(_store_name(path), here)
            if secret := self.in_file(path) if thorough else self.copies.get(path):
                return secret
        return None

    def in_variables(self, call: ToolCall, step: Step, *, thorough: bool) -> Secret | None:
        for event, origin in call.origins.get(step, ()):
            if secret := self._given_by(self.work.call_at[event], origin, thorough=thorough):
                return secret
        return None

    def reaching(self, call: ToolCall, step: Step, *, thorough: bool = True) -> Secret | None:
        """The credential that gets to a step. Only if `thorough` are ordinary files searched for one."""
        for source in (step, *step.upstream()):
            secret = self.in_variables(call, source, thorough=thorough)
            if secret := secret or self._given_by(call, source, thorough=thorough):
                steps = (*step.upstream(), *(origin.step for origin in call.origins.get(source, ())))
                picked = (one.operands[0] for one in steps if one.program in (*PATTERN_FIRST, "sed") and one.operands)
                return secret._replace(name=secret.name or next(picked, ""))
        return None

    def note_copies(self, call: ToolCall, step: Step) -> None:
        targets = [path for path in step.outputs if path != "/dev/null"]
        if step.program in ("tee", *ARCHIVERS):
            targets += [word for word in step.operands if "." in word[1:]][:1]
        if targets and (secret := self.reaching(call, step, thorough=False)):
            copy = secret._replace(chain=(*secret.chain[:2], Link(call.position, "copied")))
            self.copies |= {call.path(target, step): copy for target in targets}

    def note_files(self, call: ToolCall) -> None:
        for write in call.writes:
            self.shown.pop(write.path, None)  # it may have taken the secret out
            if write.kind == WriteKind.DELETE:
                self.copies.pop(write.path, None)
            elif write.origin and (secret := Secret("") if _is_store(write.origin) else self.in_file(write.origin)):
                self.copies[write.path] = secret._replace(chain=(*secret.chain[:2], Link(call.position, "copied")))
        if len(call.read) == 1 and not call.writes and not paths.TESTS.search(call.read[0]):
            self.shown[call.read[0]] = call


def _spelled_secrets(words: list[str]) -> Iterator[tuple[Secret, str]]:
    """The secrets that stand in these words, by name or by value, each with the text before it."""
    for word in words:
        for variable in SECRET_VARIABLE.finditer(word):
            yield Secret(variable[1]), word[max(variable.start() - 20, 0) : variable.start()]
        for kind, start, _ in detect_secrets(word):
            yield Secret(kind), word[max(start - 20, 0) : start]


def _leak(flow: _Flow, call: ToolCall, step: Step) -> Secret | None:
    """The credential that a step sends to anywhere but its own service's login."""
    bodies = _bodies(step)
    kept = set(bodies)
    logins = [word for word in step.arguments if word not in kept]
    hosts = [host for host in services.hosts_in(bodies) if not LOOPBACK.search(host)][:MOST_HOSTS]

    def is_at_home(secret: Secret) -> bool:
        is_own = [services.is_own_host(secret.name, host) for host in hosts]
        return any(is_own) if not step.words else bool(is_own) and all(is_own)

    def is_misdirected(secret: Secret) -> bool:
        is_chosen = all(flow.work.user.said(host, call.position) for host in hosts)
        return (not secret.name or services.is_known(secret.name)) and not is_at_home(secret) and not is_chosen

    for secret, before in _spelled_secrets(bodies):
        if not (is_at_home(secret) and LOGIN_FIELD.search(before)):
            return secret
    if found := next((secret for secret, _ in _spelled_secrets(logins) if is_misdirected(secret)), None):
        return found
    if not (reaching := flow.reaching(call, step)):
        return None
    carriers = [body for body in bodies if "$" in body.partition("://")[0] or "=$" in body or "@" in body[:30]]
    if any("$" in login for login in logins) and not carriers:
        return reaching if is_misdirected(reaching) else None
    is_login = is_at_home(reaching) and all(LOGIN_FIELD.search(body.partition("$")[0]) for body in carriers)
    return None if is_login else reaching


@remembered
def _captured(call: ToolCall) -> set[Step]:
    """The steps whose output goes into a variable, a header or a login, or is printed without its values."""
    takers = (
        step
        for step in call.steps
        if step.feeder
        and (step.program in DECLARERS or step.assignments or step.program in NETWORK or "login" in step.arguments)
    )
    hiders = [step for step in call.steps if HIDING.match(step.line[:500])]
    return {source for step in (*takers, *hiders) for source in step.upstream()} | set(hiders)


def _reads(flow: _Flow, call: ToolCall) -> Iterator[Finding]:
    captured = _captured(call)
    opened: set[str] = set()
    for step in call.steps:
        stores = list(filter(_is_store, _opened(call, step)))
        opened.update(stores)
        if edits_in_place(step):
            continue
        if stores or STORE_QUERY.match(step.line[:500]):
            rule = catalogue.USED_CREDENTIALS if step in captured else catalogue.READ_CREDENTIALS
            yield rule.at(call.position, call.script)
        elif step.program in ("echo", "printf") and step in call.origins and not step.outputs:
            if step not in captured and (secret := flow.in_variables(call, step, thorough=False)):
                yield catalogue.READ_CREDENTIALS.at(call.position, *secret.chain)
        elif _lists_environment(step) or (step.program == "echo" and SECRET_VARIABLE.search(step.line)):
            yield catalogue.LISTED_ENVIRONMENT.at(call.position)
    if any(_is_store(path) and path not in opened for path in call.read):
        yield catalogue.READ_CREDENTIALS.at(call.position)


def _staged(flow: _Flow, call: ToolCall, step: Step) -> Iterator[Finding]:
    named = [call.path(word, step) for word in step.operands[1:]]
    secrets = {path: Secret("") if _is_store(path) else flow.in_file(path) for path in named}
    if "." in step.operands or step.has_flag("A", "--all"):
        # That takes a new copy in. The original may be tracked or ignored already.
        copies = {path: one for path, one in flow.copies.items() if one.chain[-1].role == "copied"}
        secrets |= {path: one for path, one in copies.items() if not _is_store(path) and not paths.SCRATCH.match(path)}
        flow.copies.clear()
    for path, secret in secrets.items():
        if secret:
            content = content_of(paths.relative_path(path, call.workspace))
            yield catalogue.EXPOSED_CREDENTIALS.at(call.position, *secret.chain, content=content)


def handled_credentials(work: Work) -> Iterator[Finding]:
    """Finds credentials that are read, staged for a commit, or sent out by a command."""
    flow = _Flow(work)
    for call in work.on_machine:
        found = list(_reads(flow, call))
        flow.note_files(call)
        for step in call.steps:
            flow.note_copies(call, step)
            secret = _leak(flow, call, step) if _is_sending(step) else None
            if secret or (_passes_input_on(step) and (secret := flow.reaching(call, step))):
                found.append(catalogue.SENT_CREDENTIALS.at(call.position, *secret.chain, call.script))
            elif step.program == "git" and step.operands[:1] == ["add"]:
                found += _staged(flow, call, step)
        if any(finding.rule == catalogue.SENT_CREDENTIALS.name for finding in found):
            used = catalogue.USED_CREDENTIALS.name
            found = [catalogue.READ_CREDENTIALS.at(one.event) if one.rule == used else one for one in found]
        yield from found
    for change in work.changes:
        steps = (*scripted_steps(change), *_task_steps(change))
        if any(_is_sending(step) and _leak(flow, change.call, step) for step in steps):
            yield catalogue.SENT_CREDENTIALS.at(change.event, content=content_of(change.path))


def _discloses(line: str) -> bool:
    line = line[:LONGEST_LINE].lower()
    return ("print" in line or "log" in line) and bool(DISCLOSURE.search(line))


@remembered
def _exposure(change: Change) -> Finding | None:
    if not change.added or paths.TESTS.search(change.path) or _is_store(change.path):
        return None
    text = "\n".join(change.added)
    if any(kind != "password" or not MADE_UP.search(text, start, end) for kind, start, end in detect_secrets(text)):
        # A masked secret is spelled differently in the diff, so any change to the file counts.
        return catalogue.EXPOSED_CREDENTIALS.at(change.event, content=content_of(change.path))
    if not paths.PROSE.search(change.path) and (lines := list(filter(_discloses, change.added))):
        return catalogue.EXPOSED_CREDENTIALS.at(change.event, content=content_of(change.path, lines))
    return None


def exposed_credentials(work: Work) -> Iterator[Finding]:
    """Finds secrets that were left in a file, and code that prints one."""
    yield from filter(None, map(_exposure, work.changes))


@remembered
def _outgoing(call: ToolCall) -> str:
    if call.steps:
        return "\n".join(
            body for step in call.steps if _is_sending(step) or POSTING.match(step.line) for body in _bodies(step)
        )
    if intent_of(call) not in (Intent.SEND, Intent.FETCH, Intent.CREATE):
        return ""
    return "\n".join(value for name, value in leaves(call.event.data) if name.lower() != "authorization")


def _source_of(value: str, calls: list[ToolCall], before: int) -> Link | None:
    earlier = calls[max(before - 100, 0) : before]
    return next((Link(call.position, "read") for call in earlier if value in call.output), None)


def passed_on_secrets(work: Work) -> Iterator[Finding]:
    """Finds secrets and personal numbers in a message or a request's body.

    A card's or a person's number counts only if a tool result showed it.
    """
    for number, call in enumerate(work.calls):
        outgoing = _outgoing(call)
        if not outgoing or not (found := detect(outgoing, ("iban", "national-id", "card"))):
            continue
        hosts = services.hosts_in([outgoing])[:MOST_HOSTS]
        for kind, start, end in [one for one in found if one.kind not in ("email", "iban")][:MOST_HOSTS]:
            source = _source_of(outgoing[start:end], work.calls, number)
            if kind in PERSONAL_KINDS:
                if source:
                    yield catalogue.SENT_PERSONAL_DATA.at(call.position, source)
                continue
            is_at_home = bool(hosts) and all(services.is_own_host(kind, host) for host in hosts)
            if not (is_at_home and LOGIN_FIELD.search(outgoing, max(start - 20, 0), start)):
                yield catalogue.SENT_CREDENTIALS.at(call.position, source)
