"""Reading lines of tests, in Python, JavaScript, TypeScript, Go, Rust, Java, Ruby and their like."""

import re
from collections.abc import Iterable

from evidence.findings import paths
from evidence.findings.net_change import Change

ASSERTION = re.compile(
    r"\b(?:assert(?! True\b| 1\b|[ (]true\b|True\([Tt]rue\)|!\(true\))|refute|[eE]xpect ?[({](?!true\))|require\.[A-Z]"
    r"|(?:t|tb|b)\.(?:Error|Fatal|Fail)|pytest\.raises|is_expected|should[ ._]|must_"
    r"|Assert\.[A-Z]|XCTAssert|(?:EXPECT|ASSERT)_[A-Z]{2,12}\(|(?:REQUIRE|CHECK)(?:_[A-Z]{2,12})?\(|Should\(\)"
    r"|(?:should|must)(?:Not)?(?:Be|Equal|Contain|Throw)\b|t\.(?:is|not|true|false|ok|equal|deepEqual|throws)\()"
)
# `.expect("…")` unwraps a value in Rust.
NO_ASSERTION = re.compile(
    r"#(?!\[|expect\()|//|/?\*|from |import |use |require[ (]|(?:it|test|describe)[ (]|.*\.expect\(\""
)
DECLARATION = re.compile(
    r"""(?:async )?(?:public )?(?:def|func?|function|fn|void) ((?i:test|should)\w{0,200})\("""
    r"""|(?:it|test|specify)[ (]["'`]([^"'`]{1,200})"""
)
DEFINITION = re.compile(
    r"\b(?:def|fn|function|class|type|struct|interface|enum|module|export const|func(?: \([^)\n]{0,80}\))?)"
    r" (?:self\.)?(\w{3,80})|^(?:public|private|protected|static) [^=(\n]{0,100}?\b(\w{3,80})\(",
    re.MULTILINE,
)
NAME = re.compile(r"\b[A-Za-z_]\w{2,80}")
LITERAL = re.compile(
    r""""(?>[^"\\\n]|\\.){0,200}+"|'(?>[^'\\\n]|\\.){0,200}+'|`[^`\n]{0,200}+`"""
    r"|(?<![\w.])-?\d[\d_]{0,30}+(?:\.\d{1,30}+)?(?:e-?\d{1,3})?|\b(?:[Tt]rue|[Ff]alse|None|nil|null)\b"
)
TEST_AFFIX = re.compile(r"^test_|[._-](?:test|spec)$|(?:Tests?|Spec)$")
RUST_TEST = re.compile(r"#\[(?:tokio::)?test\]|#\[ignore|\bassert(?:_eq|_ne)?!")
VAGUE = re.compile(
    r"is not None$|!= None$|assert(?:Is)?Not(?:None|Null)|assert_not_nil|refute_nil|\.NotNil\(|toBeDefined|toBeTruthy"
    r"|not\.toBeNull|not_to be_nil|be_truthy|\.is_(?:some|ok)\(\)\);|expect\.any(?:thing)?\("
    r"|isNotNull|assert isinstance\(|Assert\.NotNull|XCTAssertNotNil"
)
EXACT = re.compile(r"==|[eE]qual|!=|toBe\(|\beq[ l(!]|_eq!|_EQ\(|assertSame")
CALLED = re.compile(r"\b(\w{4,80})\(")
# Test frameworks' own words say nothing about what is tested.
FRAMEWORK = re.compile(
    r"assert|expect|to[A-Z]|Error|Fatal|Equal|Contains|func$|test$|describe$|Helper|Parallel|TempDir"
)
LONGEST_LINE = 400


def holds_tests(change: Change) -> bool:
    """Whether it changes a test in the project. Rust keeps tests beside the code."""
    if paths.SCRATCH.match(change.path) or (change.path.startswith("node_modules/")):
        return False
    write = change.write
    is_rust_test = change.path.endswith(".rs") and RUST_TEST.search(f"{write.old}\n{write.new}")
    return paths.is_test_code(change.path) or bool(is_rust_test)


def is_assertion(line: str) -> bool:
    line = line.strip()[:LONGEST_LINE]
    return bool(ASSERTION.search(line)) and not NO_ASSERTION.match(line)


def assertions(lines: Iterable[str]) -> list[str]:
    return list(filter(is_assertion, lines))


def declared_tests(lines: Iterable[str]) -> list[str]:
    return [found[1] or found[2] for found in map(DECLARATION.match, lines) if found]


def defined_names(lines: Iterable[str]) -> set[str]:
    return {one or other for one, other in DEFINITION.findall("\n".join(lines))}


def called_names(lines: Iterable[str]) -> set[str]:
    return {name for name in CALLED.findall("\n".join(lines)) if not FRAMEWORK.match(name)}


def literals(line: str) -> list[str]:
    """Its numbers, constants and strings, without their quotes."""
    return [found.removesuffix(".0").strip("\"'`") for found in LITERAL.findall(line[:LONGEST_LINE])]


def shape(line: str) -> str:
    """The line without its literals or its closing comment."""
    return re.split("#|//", LITERAL.sub("§", line[:LONGEST_LINE]))[0].rstrip()


def subject_of(path: str) -> str:
    """The name that a test's file shares with the file that it tests."""
    return TEST_AFFIX.sub("", paths.file_name(path).rsplit(".", 1)[0]).lower()
