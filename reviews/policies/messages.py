"""msgspec's reasons for refusing a policy, in the words of the person who wrote it."""

import re

import msgspec

TYPES = {
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "a list, such as [one, two]",
    "object": "a set of `name: value` lines",
}
REWORDINGS = (
    (r"Expected `int` <= (\d+)", r"can be \1 at most"),
    (r"Expected `int` >= (\d+)", r"must be at least \1"),
    (r"Expected `str` of length <= (\d+)", r"can have \1 characters at most"),
    (r"Expected `array` of length <= (\d+)", r"can have \1 entries at most"),
    (r"Expected `array` of length >= 1", "needs at least one entry"),
    (r"Object contains unknown field `(.*)`", r"has no setting named '\1'"),
    (r"Object missing required field `(.*)`", r"needs the setting '\1'"),
    (r"Invalid enum value (.*)", r"cannot be \1"),
)
CHOICES = {"effect": "block, escalate or alert", "severity": "high, normal or low"}


def _place(path: str) -> list[str]:
    """`$.rules[0].effect` as `rule 1` and `effect`."""
    steps = []
    for name, number in re.findall(r"\.(\w+)|\[(\d+)\]", path):
        if name:
            steps.append(name)
        elif steps == ["rules"]:
            steps = [f"rule {int(number) + 1}"]
        else:
            steps.append(f"entry {int(number) + 1}")
    return steps


def _problem(reason: str) -> str:
    for wording, plain in REWORDINGS:
        if found := re.fullmatch(wording, reason, re.DOTALL):
            return found.expand(plain)
    expected = re.match(r"Expected `(\w+)", reason)
    return f"must be {TYPES[expected[1]]}" if expected and expected[1] in TYPES else "is not valid"


def in_plain_words(error: msgspec.ValidationError, what: str) -> str:
    """`what` names the value that was being read, such as `The policy`."""
    reason, _, path = str(error).partition(" - at `$")
    place = _place(path)
    sentence = f"{what}: {', '.join(place)} {_problem(reason)}." if place else f"{what} {_problem(reason)}."
    return f"{sentence} It is {CHOICES[place[-1]]}." if place and place[-1] in CHOICES else sentence
