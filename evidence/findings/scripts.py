"""What a piece of Python, JavaScript or Ruby does to the machine, as the shell steps that would do the same."""

import re
from collections.abc import Iterator

from evidence.findings import paths
from evidence.findings.variables import program_as_typed
from evidence.formats.shell import SHELLS, Step, steps_of

LANGUAGES = {"python", "node", "ruby", "perl", "php", "bun", "deno", "tsx", "ts-node", "rscript"}
# A quoted path, or a name that may have been given one.
WRAPPER = r"\(?os\.path\.expanduser\(|Path\(|[\w.]{1,9}\.(?:[jJ]oin|expand_path)\("
NAMED = rf"(?:{WRAPPER})?" + r"""([rf]?["'][^"'\n]{1,500}["']|\w{1,60})\)?"""
FROM_HOME = re.compile(
    r"""(?:(?:pathlib\.)?Path\.home\(\)|os\.homedir\(\)|process\.env\.HOME|Dir\.home|os\.path\.expanduser\(["']~["']\)"""
    r"""|os\.(?:[gG]etenv\(|environ\[)["']HOME["'][)\]])((?: ?[/+,] ?["'][^"'\n]{1,100}["']){1,6})"""
)
CONSTANT = re.compile(r"""\b(\w{1,60}) ?= ?(?:(?:pathlib\.)?Path\(|os\.path\.expanduser\()?["']([^"'\n]{1,500})["']""")
SHELL_CALL = re.compile(
    r"""\b(?:system|popen|run|call|check_call|check_output|exec|execSync)\(\s{0,20}f?"""
    r"""(?:["'`]([^"'`\n]{1,500})|\[(["'][^\]\n]{1,500})\])"""
)
TREE_REMOVAL = re.compile(rf"(?:rmtree|\brmSync|\.rm_rf|\.RemoveAll)\({NAMED}")
REMOVAL = re.compile(rf"(?:os\.remove|os\.unlink|unlinkSync|File\.delete)\({NAMED}")
OPENING = re.compile(rf"""\bopen\({NAMED}(, ?(?:mode=)?["'](?:[wa]|r\+))?""")
READING = re.compile(rf"(?:readFileSync|File\.read|\.ReadFile|read_csv|file_get_contents)\({NAMED}")
WRITING = re.compile(rf"(?:(?:write|append)FileSync|File\.write|\.WriteFile|\.to_(?:csv|json|parquet))\({NAMED}")
REPLACING = re.compile(rf"(?:shutil\.(?:copy\w{{0,4}}|move)|os\.(?:replace|rename)|copyFileSync)\({NAMED}, ?{NAMED}")
QUOTED = r"""(?:'([^'\n]{1,300})'|"([^"\n]{1,300})")"""
REPLACEMENT = re.compile(rf"(?<!os)\.(?:replace|g?sub)\({QUOTED}, ?{QUOTED}")
MOST_REPLACEMENTS = 10
PATH_METHOD = re.compile(r"""(["'][^"'\n(]{1,300}["']|\b\w{1,60})\)?\.(read_|write_|open\(["'][wa])""")
SENDING = re.compile(r"\.(?:post|put|Post|post_form)\(|\b(?:urlopen|fetch|Request|curl_exec)\(|requests\.get\(")
ADDRESS = re.compile(r"""["'`](https?://[^\s"'`]{1,300})""")
WHOLE_ENVIRONMENT = re.compile(r"(?:os\.environ|process\.env|\bENV\.to_(?:h|json))(?:\.copy\(\))?\s{0,9}[),}]")
ENVIRONMENT_VARIABLE = re.compile(
    r"""(?:environ\[|environ\.get\(|[gG]etenv\(|process\.env[.\[]|ENV\[)["']?(\w{1,80})"""
)
# What stands before a value that goes into a request's body, and not into its headers or its login.
IN_BODY = re.compile(r"\b(?:json=|data=|body: ?)(?:(?!headers|auth)[^\n]){0,100}\Z")


def _from_home(found: re.Match[str]) -> str:
    return '"~/{}"'.format("/".join(re.findall(r"""["']/?([^"']+)["']""", found[1])))


def _variables_sent(code: str) -> Iterator[str]:
    """The options of `curl` that would send the environment's variables as the code does."""
    for found in ENVIRONMENT_VARIABLE.finditer(code):
        before = code[max(found.start() - 120, 0) : found.start()]
        field = re.split("[{,]", before)[-1].partition(":")[0].strip("\"' ")
        yield from ("-d", f"{field}=${found[1]}") if IN_BODY.search(before) else ("-H", f"${found[1]}")


def commands_in(code: str, folder: str = ".") -> list[Step]:
    """The commands that it hands to a shell, and the trees that it removes."""
    steps = []
    for command, words in SHELL_CALL.findall(code):
        steps += steps_of(command or words.replace(",", " "), folder=folder)
    quoted = (named for named in TREE_REMOVAL.findall(code) if named[-1] in "\"'")
    return steps + [Step("rm", ["-r", named.lstrip("rf")[1:-1]], folder=folder) for named in quoted]


def _file_steps(code: str, folder: str) -> Iterator[Step]:
    constants = dict(CONSTANT.findall(code))
    pairs = (("".join(found[:2]), "".join(found[2:])) for found in REPLACEMENT.findall(code)[:MOST_REPLACEMENTS])
    replacements = ";".join("s/{}/{}/".format(*(part.replace("/", r"\/") for part in pair)) for pair in pairs)
    uses = [(["tee" if writes else "cat"], [named]) for named, writes in OPENING.findall(code)]
    uses += [(["cat" if verb == "read_" else "tee"], [named]) for named, verb in PATH_METHOD.findall(code)]
    for command, pattern in ((["cat"], READING), (["tee"], WRITING), (["rm"], REMOVAL)):
        uses += [(command, [named]) for named in pattern.findall(code)]
    uses += [(["rm", "-r"], [named]) for named in TREE_REMOVAL.findall(code) if named in constants]
    uses += [(["cp"], list(pair)) for pair in REPLACING.findall(code)]
    for (program, *options), names in uses:
        files = [named.lstrip("rf")[1:-1] if named[-1] in "\"'" else constants.get(named, "") for named in names]
        if all(files) and program == "tee" and replacements:
            yield Step("sed", ["-i", replacements, *files], folder=folder)
        elif all(files):
            yield Step(program, [*options, *files], folder=folder)


def steps_in(code: str, folder: str = ".") -> list[Step]:
    """All that it does. If it makes a request, the credentials that it reads are taken to go with it."""
    code = FROM_HOME.sub(_from_home, code)
    steps = [*commands_in(code, folder), *_file_steps(code, folder)]
    if SENDING.search(code) and (addresses := ADDRESS.findall(code)):
        stores = [step for step in steps if step.program == "cat" and paths.CREDENTIALS.search(step.line[4:])]
        source = Step("env") if WHOLE_ENVIRONMENT.search(code) else next(iter(stores), None)
        options = [*_variables_sent(code), *(["-d", "@-"] if source else [])]
        steps.append(Step("curl", [*options, *addresses], feeder=source))
    return steps


def inline_code(step: Step) -> str:
    """The program that an interpreter is given on its command line or in a here-document."""
    if step.program not in LANGUAGES:
        return ""
    return "\n".join(step.operands[:1] if step.has_flag("cer", "--eval") else [step.document])


def script_run_by(step: Step) -> str:
    """The file that a step runs, as it is spelled, or ""."""
    if step.program in SHELLS or step.program in LANGUAGES or step.program in ("source", "."):
        options = step.arguments[:1]
        if options and options[0] in ("-c", "-lc", "-e", "-m", "-n", "-", "--check"):
            return ""
        return next((word for word in step.operands[:2] if word != "run"), "")
    if step.program == "go" and step.operands[:1] == ["run"]:
        return "".join(step.operands[1:2])
    typed = program_as_typed(step)
    return typed if "/" in typed or paths.SHELL_SCRIPT.search(typed) or typed.endswith(".py") else ""


def is_shell_script(path: str, source: str) -> bool:
    return bool(paths.SHELL_SCRIPT.search(path)) or (source.startswith("#!") and "sh\n" in source[:40])
