"""Form controls for repository patterns. Each shows what the typed patterns match today."""

from typing import Any

from django import forms
from django.template.loader import render_to_string
from django.utils.safestring import SafeString


class ShowsMatches(forms.Widget):
    def __init__(self, attrs: dict[str, Any] | None = None, *, needs_host: bool = True) -> None:
        super().__init__({"spellcheck": "false", **(attrs or {})})
        self.needs_host = needs_host

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        context = {"name": name, "id": attrs["id"], "needs_host": self.needs_host}
        control = super().render(name, value, attrs, renderer)
        return control + render_to_string("records/pattern_preview.html", context)


class PatternInput(ShowsMatches, forms.TextInput):
    pass


class PatternLines(ShowsMatches, forms.Textarea):
    def __init__(self, *, needs_host: bool = True) -> None:
        super().__init__({"rows": 3}, needs_host=needs_host)
