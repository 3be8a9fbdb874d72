import re
from typing import Any

from django import forms


class Lines(forms.CharField):
    """A list, typed one entry per line, or separated by commas or semicolons."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("widget", forms.Textarea({"rows": 3, "spellcheck": "false"}))
        super().__init__(**options)

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [entry.strip() for entry in re.split(r"[,;\r\n]", super().clean(value)) if entry.strip()]
