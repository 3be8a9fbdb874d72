"""Whole numbers in a page's parameters. Anything else reads as None, since only an edited address has it."""

from django.http import HttpRequest

# So that it fits PostgreSQL's bigint, even multiplied by the size of a page.
MOST_DIGITS = 15


def read_number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= MOST_DIGITS else None


def number_in(request: HttpRequest, name: str) -> int | None:
    return read_number(request.GET.get(name) or request.POST.get(name, ""))
