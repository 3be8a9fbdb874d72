"""The command `reference`, which writes the references as Markdown from what the code itself declares."""

import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from apeportal import cli, environment
from apeportal.commandline import GLOBAL_OPTIONS, CommandResult, Group

Schema = dict[str, Any]

API_INTRODUCTION = """\
Send `Authorization: Bearer TOKEN`; `apeportal token add` makes a token, which is bound to one workspace.
A caller needs one of the roles that a call lists, and the act behind it may ask for more.
A refusal has the reason in `detail`, or under the name of each wrong field.

Besides the statuses that it lists, a call can answer 400 (invalid input), 401 (no valid token), 403 (the wrong role, or
a refused password), 404 (not in this workspace), 409 (the state has changed), 410 (deleted), 413 (too large),
429 (too many calls; see `Retry-After`) or 503 (try again)."""


@click.group(cls=Group)
def reference() -> None:
    """Print a reference, as Markdown."""


def _page(blocks: Iterable[str]) -> CommandResult:
    markdown = "\n\n".join(block for block in blocks if block)
    return CommandResult(markdown, {"markdown": markdown})


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Empty if there are no rows."""
    if not rows:
        return ""
    lines = []
    for row in [headings, ["---"] * len(headings), *rows]:
        cells = [" ".join(cell.split()).replace("|", "\\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _escape_stars(text: str) -> str:
    """Help is plain text, in which a * is a wildcard and not emphasis."""
    return text.replace("*", "\\*")


def _parameter_table(parameters: Iterable[click.Parameter], context: click.Context) -> str:
    records = filter(None, (parameter.get_help_record(context) for parameter in parameters))
    return _table(["Argument", "Meaning"], [(f"`{spelling}`", _escape_stars(help)) for spelling, help in records])


def _command_blocks(name: str, parent: click.Context) -> Iterator[str]:
    assert isinstance(parent.command, click.Group)
    command = parent.command.get_command(parent, name)
    assert command
    context = click.Context(command, parent, name)
    yield f"{'#' * len(context.command_path.split())} {context.command_path}"
    yield _escape_stars(inspect.cleandoc(command.help or ""))
    if isinstance(command, click.Group):
        for subcommand in command.list_commands(context):
            yield from _command_blocks(subcommand, context)
    else:
        yield "    " + " ".join([context.command_path, *command.collect_usage_pieces(context)])
        yield _parameter_table(command.params, context)


@reference.command("commands")
def reference_commands() -> CommandResult:
    """Every command, with its arguments and options."""
    context = click.Context(cli.root, info_name="apeportal")
    blocks = [
        "# Commands",
        inspect.cleandoc(cli.root.help or ""),
        "These options may stand before or after any command or subcommand.",
        _parameter_table(GLOBAL_OPTIONS, context),
        f"Django's own commands also work: {', '.join(cli.DJANGO_COMMANDS)}.",
    ]
    for name in cli.COMMANDS:
        blocks += _command_blocks(name, context)
    return _page(blocks)


def _type_of(schema: Schema) -> str:
    """In words, with a link to each named type."""
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "enum" in schema:
        return " or ".join(f"`{value}`" if value else "empty" for value in schema["enum"])
    if alternatives := schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf"):
        return " or ".join(map(_type_of, alternatives))
    kinds = schema.get("type", "any")
    if isinstance(kinds, list):
        return " or ".join(_type_of(schema | {"type": kind}) for kind in kinds)
    if kinds == "array":
        return f"list of {_type_of(schema.get('items', {}))}"
    if kinds == "object" and "properties" in schema:
        fields = [f"`{name}`: {_type_of(field)}" for name, field in schema["properties"].items()]
        return f"object ({'; '.join(fields)})"
    if kinds == "object" and isinstance(values := schema.get("additionalProperties"), dict) and values:
        return f"object of {_type_of(values)}"
    return str(schema.get("format", kinds) if kinds == "string" else kinds)


LIMITS = {
    "default": "Default: `{}`.",
    "minimum": "At least {:,}.",
    "maximum": "At most {:,}.",
    "maxLength": "Up to {:,} characters.",
    "maxItems": "Up to {:,} items.",
}


def _field_row(name: str, schema: Schema, description: str, required: bool) -> tuple[str, str, str]:
    notes = [description, "Required." if required else ""]
    notes += [wording.format(schema[key]) for key, wording in LIMITS.items() if schema.get(key, "") != ""]
    return f"`{name}`", _type_of(schema), " ".join(notes)


def _body_of(message: Schema) -> str:
    """What a request or a response carries."""
    bodies = []
    for media_type, content in message.get("content", {}).items():
        body = _type_of(content.get("schema", {}))
        bodies.append(body if media_type == "application/json" else f"{body} as `{media_type}`")
    return ", or ".join(bodies)


def _without_names(path: str) -> str:
    return re.sub(r"{[^}]*}", "{}", path)


def _roles_by_call() -> dict[tuple[str, str], str]:
    """OpenAPI does not list roles, so they come from each call's `Endpoint`."""
    from drf_spectacular.generators import EndpointEnumerator

    roles = {}
    for path, _, method, view in EndpointEnumerator().get_api_endpoints():
        allowed = getattr(view.cls, "roles", ())
        if method != "GET" and getattr(view.cls, "write_roles", None) is not None:
            allowed = view.cls.write_roles
        roles[method, _without_names(path)] = ", ".join(allowed) or "any"
    return roles


def _operation_blocks(operation: Schema, roles: str) -> Iterator[str]:
    yield operation.get("description", "")
    lines = [f"- Roles: {roles}"]
    if "requestBody" in operation:
        lines.append(f"- Body: {_body_of(operation['requestBody'])}")
    for status, response in operation["responses"].items():
        parts = filter(None, [_body_of(response), response.get("description")])
        lines.append(f"- {status}: {'. '.join(parts)}")
    yield "\n".join(lines)
    rows = []
    for parameter in operation.get("parameters", ()):
        if parameter["in"] != "path":
            description = parameter.get("description", "")
            row = _field_row(parameter["name"], parameter["schema"], description, parameter.get("required", False))
            rows.append((*row, parameter["in"]))
    yield _table(["Parameter", "Type", "Notes", "In"], rows)


def _type_blocks(schema: Schema) -> Iterator[str]:
    yield schema.get("description", "")
    if "properties" not in schema:
        yield _type_of(schema)
        return
    required = schema.get("required", ())
    rows = [
        _field_row(name, field, field.get("description", ""), name in required)
        for name, field in schema["properties"].items()
    ]
    yield _table(["Field", "Type", "Notes"], rows)


@reference.command("api")
def reference_api() -> CommandResult:
    """Every call of the HTTP API, with its roles, parameters and types."""
    from apeportal.local import boot

    boot.load_django()
    from drf_spectacular.generators import SchemaGenerator

    openapi = SchemaGenerator().get_schema(public=True)
    roles = _roles_by_call()
    blocks = ["# API", API_INTRODUCTION, "## Calls"]
    for path, operations in openapi["paths"].items():
        for method, operation in operations.items():
            blocks.append(f"### {method.upper()} {path}")
            blocks += _operation_blocks(operation, roles[method.upper(), _without_names(path)])
    blocks.append("## Types")
    for name, schema in openapi["components"]["schemas"].items():
        blocks.append(f"### {name}")
        blocks += _type_blocks(schema)
    return _page(blocks)


def _default_of(variable: environment.Variable) -> str:
    return variable.default_in_words or (f"`{variable.default}`" if variable.default else "none")


@reference.command("settings")
def reference_settings() -> CommandResult:
    """Every environment variable, with its default."""
    blocks = ["# Settings", "Every setting is an environment variable. An empty one counts as unset."]
    for title, variables in environment.SECTIONS.items():
        rows = [(f"`{variable.name}`", _default_of(variable), variable.help) for variable in variables]
        blocks += [f"## {title}", _table(["Variable", "Default", "Meaning"], rows)]
    return _page(blocks)
