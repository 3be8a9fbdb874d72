"""The frame of a list: its filters, table, pager and empty state."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django import template
from django.http import HttpRequest, QueryDict
from django.template.base import FilterExpression, NodeList, Parser, Token
from django.utils.safestring import SafeString

from apeportal.web.listing import Listing, address

register = template.Library()

# Parameters that say which list is shown, and in what order. Every other one narrows it.
WHICH_LIST = ("tab", "view", "sort")


def _fragment(context: template.Context, name: str, **values: Any) -> SafeString:
    with context.push(values):
        return context.template.engine.get_template(name).render(context)  # type: ignore[union-attr]


def _unfiltered(query: QueryDict) -> dict[str, Any]:
    return {name: query[name] for name in WHICH_LIST if name in query}


@register.simple_block_tag(takes_context=True)
def filters(context: template.Context, content: str, search: str = "") -> SafeString:
    """A form around the controls inside it. `search` says what a search box, named `q`, looks in."""
    kept = _unfiltered(context["request"].GET)
    return _fragment(context, "web/filters.html", controls=content, search=search, kept=kept)


def _column(request: HttpRequest, spec: str, sorted_by: str) -> dict[str, Any]:
    sort, _, label = spec.rpartition(":")
    return {
        "label": label[1:-1] if label.startswith("(") else label.removesuffix("#"),
        "is_number": label.endswith("#"),
        "is_unseen": label.startswith("("),
        "address": sort and address(request, sort=f"-{sort}" if sorted_by == sort else sort),
        "order": {sort: "ascending", f"-{sort}": "descending"}.get(sorted_by, "none"),
    }


@dataclass(eq=False)
class Table(template.Node):
    """{% table ROWS COLUMN... %} the rows {% empty %} what to do next {% endtable %}

    ROWS is a Listing, which is sorted, paged and filtered by the URL, or any plain sequence.
    A COLUMN is "Label", "sort_name:Label", "Label#" over numbers, or "(Label)" for screen readers only.
    """

    rows: FilterExpression
    columns: list[FilterExpression]
    body: NodeList
    advice: NodeList
    child_nodelists = ("body", "advice")

    def render(self, context: template.Context) -> str:
        rows = self.rows.resolve(context)
        page = rows if isinstance(rows, Listing) else None
        if page.rows if page else rows:
            specs = filter(None, (column.resolve(context) for column in self.columns))
            columns = [_column(context["request"], spec, page.sort if page else "") for spec in specs]
            body = self.body.render(context)
            is_grouped = body.lstrip().startswith("<tbody")
            return _fragment(context, "web/table.html", page=page, columns=columns, body=body, is_grouped=is_grouped)
        query = context["request"].GET if page else QueryDict()
        if any(value for name, value in query.items() if name not in WHICH_LIST):
            return _fragment(context, "web/no_match.html", kept=urlencode(_unfiltered(query)))
        return _fragment(context, "web/empty.html", advice=self.advice.render(context)) if self.advice else ""


@register.tag
def table(parser: Parser, token: Token) -> Table:
    rows, *columns = map(parser.compile_filter, token.split_contents()[1:])
    body, advice = parser.parse(("empty", "endtable")), NodeList()
    if parser.next_token().contents == "empty":
        advice = parser.parse(("endtable",))
        parser.delete_first_token()
    return Table(rows, columns, body, advice)
