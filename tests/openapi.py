"""Checking the API's answers against its OpenAPI description. The tests' client does so for every call."""

import functools
import re

from drf_spectacular.generators import SchemaGenerator
from jsonschema import Draft202012Validator


def _closed(schema):
    """An answer may have no field that its description lacks."""
    if isinstance(schema, list):
        return [_closed(member) for member in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    if closed.get("type") == "object" and "properties" in closed:
        closed.setdefault("additionalProperties", False)
    return closed


@functools.cache
def description():
    return _closed(SchemaGenerator().get_schema(public=True))


@functools.cache
def _paths():
    paths = sorted(description()["paths"], key=lambda path: path.count("{"))
    return [(re.compile(re.sub(r"{[^}]*}", "[^/]+", path)), path) for path in paths]


@functools.cache
def _validator(path, method, status):
    responses = description()["paths"][path][method]["responses"]
    assert str(status) in responses, f"{method.upper()} {path} answered {status}, which OpenAPI does not list"
    content = responses[str(status)].get("content", {}).get("application/json")
    return content and Draft202012Validator(content["schema"] | {"components": description()["components"]})


def check_answer(response):
    asked = response.request["PATH_INFO"]
    path = next((path for pattern, path in _paths() if pattern.fullmatch(asked)), None)
    method = response.request["REQUEST_METHOD"].lower()
    if path is None or method not in description()["paths"][path] or not 200 <= response.status_code < 300:
        return
    validator = _validator(path, method, response.status_code)
    if validator and response.get("Content-Type") == "application/json" and "Content-Disposition" not in response:
        validator.validate(response.json())


def untyped_answers():
    """The calls whose JSON answer is described as just any object."""
    for path, operations in description()["paths"].items():
        for method, operation in operations.items():
            for status, answer in operation["responses"].items():
                schema = answer.get("content", {}).get("application/json", {}).get("schema", {})
                if schema.get("type") == "object" and "properties" not in schema:
                    yield f"{method.upper()} {path} {status}"
