"""Form fields that several apps use."""

import re
from typing import Any

from django import forms


class LinesField(forms.CharField):
    """A list, typed one entry a line. Each of the `separators` also ends an entry."""

    widget = forms.Textarea({"rows": 3, "spellcheck": "false"})

    def __init__(self, *, separators: str = ",;", **options: Any) -> None:
        super().__init__(**options)
        self.separator = re.compile(rf"[\r\n{re.escape(separators)}]")

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [entry.strip() for entry in self.separator.split(super().clean(value)) if entry.strip()]


class DayField(forms.DateField):
    widget = forms.DateInput({"type": "date"}, "%Y-%m-%d")
    input_formats = ["%Y-%m-%d"]
    default_error_messages = {"invalid": "Give the day as year-month-day, such as 2027-01-31."}
