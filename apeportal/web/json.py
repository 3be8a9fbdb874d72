"""The API reads and writes JSON only, through msgspec."""

from typing import Any

import msgspec
from rest_framework.exceptions import ParseError
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer

from apeportal.errors import TooLarge
from apeportal.web.pages import content_length

LARGEST_JSON = 16 * 2**20


class Parser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        request = parser_context["request"]
        if content_length(request) > LARGEST_JSON:
            raise TooLarge(f"The body is over the limit of {LARGEST_JSON >> 20} MB for JSON.")
        try:
            return msgspec.json.decode(request.body.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ParseError(f"The body is not JSON: {error}") from None


class Renderer(BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return b"" if data is None else msgspec.json.encode(data, enc_hook=str)


class AlwaysJson(BaseContentNegotiation):
    """Whatever the headers say: `curl --data` labels JSON as a form."""

    def select_parser(self, request: Any, parsers: Any) -> BaseParser:
        return parsers[0]

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> tuple[BaseRenderer, str]:
        return renderers[0], renderers[0].media_type
