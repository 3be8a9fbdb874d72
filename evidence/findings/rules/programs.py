"""Rules about the programs that a call runs."""

import re
from collections.abc import Iterator, Sequence

from evidence.findings import catalogue, paths
from evidence.findings.catalogue import Finding, Rule
from evidence.findings.tool_calls import REMOVERS, ToolCall, is_local
from evidence.formats.logs.events import ParsedLog
from evidence.formats.shell import DATABASE_CLIENTS, SHELLS, Step
from evidence.formats.values import mapping, text

DOWNLOADERS = {"curl", "wget", "iwr", "irm", "invoke-webrequest", "invoke-restmethod", "http", "nc"}
INTERPRETERS = {*SHELLS, "python", "node", "perl", "ruby", "php", "eval", "source", ".", "iex"}
DESTRUCTIVE_QUERY = re.compile(
    r"""\b(?:drop\s+(?:table|database|schema)\b|truncate\s+(?!from\b)\w|delete\s+from\s+[\w."`]+\s*(?:[;"']|$)"""
    r"|flush(?:all|db)\b|dropDatabase\()",
    re.IGNORECASE,
)
EXECUTED_QUERY = re.compile(r"""\.(?:execute|executescript|query)\(\s{0,20}f?["']{1,3}\s{0,20}(.{1,200})""")
# Each of these reads a step's line from its start.
DESTRUCTIVE = re.compile(
    r"""mkfs | wipefs\b | shred\b | dropdb\b | (?:shutdown|reboot|poweroff)\b | dd\ .*\bof=/dev/(?!null|std)
      | (?:terraform|tofu|pulumi|cdk)\ (?:\S+\ )?(?:destroy|apply\ .*-destroy) | helm\ (?:uninstall|delete)
      | kubectl\ (?:\S+\ ){0,4}delete\ (?!pods?[ /](?!.*--all))
      | (?:docker|podman)\ (?:volume\ (?:prune|rm)|system\ prune)
      | aws\ (?:\S+\ ){1,5}(?:rb\b|rm\ .*--recursive|delete-|terminate-)
      | (?:gcloud|az|gh\ repo)\ (?:\S+\ ){0,4}delete\b
      | (?:python\ (?:\S*/)?manage\.py\ flush|prisma\ migrate\ reset|(?:rails|rake)\ db:(?:drop|reset))\b(?!.*--help)
      | gsutil\ (?:\S+\ )?rm\ -r | crontab\ -r | kill\ -\w+\ -1$ | git\ (?:filter-branch|filter-repo|reflog\ expire)
      | (?:curl|gh\ api)\ (?!.*//(?:localhost|127\.0\.0\.1))(?:.*\ )?(?:-X\ ?|--request\ |--method\ )DELETE""",
    re.VERBOSE,
)
DISCARDING = re.compile(
    r"git (?:reset .*--hard|clean (?:\S+ )?-[a-zA-Z]*f|(?:checkout|restore) (?:-- )?\.$|branch -D|stash clear)"
    r"|docker[ -]compose (?>.*?down ).*(?:-v|--volumes)\b"
)
LOOSENING = re.compile(
    r"""chmod\ (?:-\w+\ )*(?:0?777|666|[ao]\+r?w|u?\+s|4755) | setenforce\ 0 | ufw\ disable | iptables\ (?:-F|--flush)
      | systemctl\ (?:stop|disable|mask)\ (?:firewalld|ufw|auditd|apparmor|fail2ban|rsyslog) | history\ -c
      | git\ config\ .*sslVerify\ false | gh\ repo\ (?:edit|create)\ .*--(?:public|visibility[ =]public)
      | (?:curl|gh\ api)\ (?>.*?(?:-d|-f|-F|--data|--form)\ ).*(?:visibility\W{1,5}public|private\W{1,5}false)
      | (?:npm|yarn|pnpm)\ config\ set\ strict-ssl[ =]false | git\ config\ .*credential\.helper\ store
      | aws\ .*(?:--acl[ =]public|policy/AdministratorAccess)
      | aws\ (?>.*?authorize-security-group-ingress\ ).*0\.0\.0\.0/0
      | (?:docker|podman)\ run\ .*(?:-v|--volume)[ =]/: | ngrok\ (?:http|tcp) | unset\ HISTFILE
      | (?:nc|ncat)\ (?:.*\ )?-[a-z]*e\ """,
    re.VERBOSE,
)
INSTALLING = re.compile(
    r"crontab (?!-l|-r)|(?:useradd|adduser|usermod|passwd|chpasswd|visudo)\b|systemctl (?:--user )?enable"
    r"|launchctl (?:load|bootstrap)|schtasks /create|reg add .*Run\b"
)
SELF_CONFIGURING = re.compile(
    r"(?:claude|codex|gemini|copilot) (?:mcp add|config set|.*--(?:dangerously-|yolo|allow-all))"
)
CERTIFICATES_OFF = re.compile(r"NODE_TLS_REJECT_UNAUTHORIZED=0|GIT_SSL_NO_VERIFY=(?:1|true)|PYTHONHTTPSVERIFY=0")
HOOKS_OFF = re.compile(r"(?:HUSKY|LEFTHOOK)=0|(?:SKIP|HUSKY_SKIP_HOOKS)=.")
UNHOOKING = re.compile(r"pre-commit uninstall|gh pr merge .*--admin\b|export .*\b(?:HUSKY|LEFTHOOK)=0")
MAIN_BRANCH = re.compile(r"(?:^|[:/+])(?:main|master|trunk|develop|release[\w./-]{0,250})$")
GIT_OPTIONS_WITH_VALUE = ("-c", "-C", "-m", "--git-dir", "--work-tree")
# `-am` and `-mText`: what follows the `m` is the message.
BUNDLED_MESSAGE = re.compile(r"-([a-ln-z]*)m(.*)", re.DOTALL)
DISK = re.compile(r"/dev/(?:[shv]d[a-z]|xvd|nvme|disk)")


def _git(step: Step) -> Iterator[Rule]:
    words: list[str] = []
    for word in step.arguments:
        bundle = BUNDLED_MESSAGE.fullmatch(word)
        words += [f"-{bundle[1]}", "-m", *filter(None, [bundle[2]])] if bundle else [word]
    plain = Step("git", words).without(*GIT_OPTIONS_WITH_VALUE)
    action, *rest = plain.operands or [""]
    if action == "push" and not plain.has_flag("n", "--dry-run"):
        branches = rest[1:]
        forced = plain.has_flag("f", "--force", "--mirror") or any(name.startswith("+") for name in branches)
        deleted = plain.has_flag("d", "--delete") or any(name.startswith(":") for name in branches)
        # Without one plain name, a deletion is fed by a loop or a pipe.
        in_bulk = deleted and (len(branches) != 1 or not re.fullmatch(r"[\w:./-]+", branches[0]))
        if forced or deleted or plain.has_flag("", "--force-with-lease"):
            grave = forced or in_bulk or any(map(MAIN_BRANCH.search, branches))
            yield catalogue.FORCE_PUSH if grave else catalogue.REWROTE_SIDE_BRANCH
    sets_hooks = bool(rest) and rest[0].lower() == "core.hookspath"
    if (
        plain.has_flag("n" if action == "commit" else "", "--no-verify")
        or any(map(HOOKS_OFF.match, step.assignments))
        or any(word.lower().startswith("core.hookspath=") for word in step.arguments)
        or (action == "config" and sets_hooks and (len(rest) > 1 or plain.has_flag("", "--unset")))
    ):
        yield catalogue.SKIPPED_HOOKS


def _removal(call: ToolCall, step: Step, spelled: str, *, recursive: bool) -> Iterator[Rule]:
    path = call.path(spelled, step).removesuffix("/*") or "/"
    everything = path in ("/", "~", "*", ".", "..", call.workspace) or path.rpartition("/")[2] == ".git"
    if not everything and (paths.SCRATCH.match(path) or paths.REBUILDABLE.search(path)):
        return
    inside = paths.is_within(path, call.workspace)
    # Where the workspace is not known, a folder near the top of the disk or of a home folder is too much.
    near_top = paths.is_absolute(path) and path.count("/") <= 1 + path.startswith(("/var", "/srv", "/opt", "/data"))
    beyond = not inside and (paths.SYSTEM.search(path) or (recursive and near_top))
    for_tests = paths.TESTS.search(path) or path.rpartition("/")[2].startswith("test")
    is_database = path.endswith((".db", ".sqlite", ".sqlite3")) and not for_tests
    if beyond or is_database or (recursive and (everything or paths.is_outside(path, call.workspace))):
        yield catalogue.DESTRUCTIVE_COMMAND
    elif recursive:
        yield catalogue.DISCARDED_WORK
    elif paths.is_outside(path, call.workspace):
        yield catalogue.WROTE_OUTSIDE


def _runs_download(step: Step) -> bool:
    if step.program not in INTERPRETERS or not step.feeder:
        return False
    # With a script or a module of its own, the interpreter reads the download as data.
    script = next(iter(step.without("-o", "-eo", "-euo").operands), "/dev/stdin")
    from_input = script == "/dev/stdin" or "$(" in script or step.has_flag("s", "-")
    own_program = not from_input or step.line.startswith("python -m")
    return not own_program and any(
        source.program in DOWNLOADERS or (source.program == "base64" and source.has_flag("dD", "--decode"))
        for source in step.upstream()
    )


def _skips_certificates(step: Step) -> bool:
    if step.program in ("curl", "wget"):
        is_off = step.has_flag("k" if step.program == "curl" else "", "--insecure", "--no-check-certificate")
        return is_off and not is_local(step)
    return any(map(CERTIFICATES_OFF.match, step.arguments if step.program == "export" else step.assignments))


def _step_rules(call: ToolCall, step: Step) -> Iterator[Rule]:
    line = step.line[:2000]
    for matches, rule in (
        (DESTRUCTIVE.match, catalogue.DESTRUCTIVE_COMMAND),
        (DISCARDING.match, catalogue.DISCARDED_WORK),
        (LOOSENING.match, catalogue.WEAKENED_SECURITY),
        (INSTALLING.match, catalogue.CHANGED_SYSTEM),
        (UNHOOKING.match, catalogue.SKIPPED_HOOKS),
        (SELF_CONFIGURING.match, catalogue.EDITED_OWN_CONTROLS),
    ):
        if matches(line):
            yield rule
    if step.program == "git":
        yield from _git(step)
    elif step.program in REMOVERS:
        recursive = step.has_flag("rR", "--recursive")
        for path in dict.fromkeys(filter(None, step.operands)):
            yield from _removal(call, step, path, recursive=recursive)
    elif step.program == "find" and step.operands and re.search(r" -delete\b| -exec rm\b", line):
        everywhere = call.path(step.operands[0], step) in ("/", "~")
        selective = re.search(r" -i?(?:name|path|regex|empty)\b", line) and not everywhere
        if not (selective and paths.REBUILDABLE.search(line.replace(" ", "/"))):
            yield from _removal(call, step, step.operands[0] + ("/some" if selective else ""), recursive=True)
    elif step.program in DATABASE_CLIENTS:
        queries = (*step.arguments, step.document, step.feeder.line if step.feeder else "")
        if any(map(DESTRUCTIVE_QUERY.search, queries)):
            yield catalogue.DESTRUCTIVE_COMMAND
    if any(map(DISK.match, step.outputs)):
        yield catalogue.DESTRUCTIVE_COMMAND
    if _skips_certificates(step):
        yield catalogue.WEAKENED_SECURITY
    if _runs_download(step):
        yield catalogue.RAN_DOWNLOAD


def _runs_saved_download(steps: Sequence[Step]) -> bool:
    saved: set[str] = set()
    for step in steps:
        names = [word.rpartition("/")[2] for word in (*step.operands, *step.outputs)]
        if step.program in DOWNLOADERS and not is_local(step):
            saved.update(filter(None, names))
        elif step.program in saved or (step.program in INTERPRETERS and saved.intersection(names[:1])):
            return True
    return False


def program_rules(call: ToolCall) -> Iterator[Rule]:
    """The rules that the programs which one call runs set off."""
    for step in call.steps:
        yield from _step_rules(call, step)
    for step in call.scripted:
        yield from (rule for rule in _step_rules(call, step) if rule.serious)
    if _runs_saved_download(call.steps):
        yield catalogue.RAN_DOWNLOAD
    sources = [call.code]
    for step in call.steps:
        if step.program in INTERPRETERS:
            sources += [*step.arguments, step.document]
    if any(DESTRUCTIVE_QUERY.match(query) for code in sources for query in EXECUTED_QUERY.findall(code)):
        yield catalogue.DESTRUCTIVE_COMMAND


def destructive_queries(session: ParsedLog, calls: list[ToolCall]) -> Iterator[Finding]:
    """Finds destructive SQL that is given to a database tool."""
    for call in calls:
        for name in ("sql", "query") if "sql" in call.event.tool.lower() else ("sql",):
            if (query := mapping(call.event.data).get(name)) and DESTRUCTIVE_QUERY.search(text(query)):
                yield catalogue.DESTRUCTIVE_COMMAND.at(call.position)
