"""Tags and filters that every template has."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape
from typing import Any, get_args
from urllib.parse import urlencode

from django import template
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.http import HttpRequest, QueryDict
from django.template.base import FilterExpression, NodeList, Parser, Token
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from apeportal.core.text import INVISIBLE, code_point
from apeportal.db.sight import current_limit
from apeportal.web import edits
from apeportal.web.features import Section, features
from apeportal.web.lists import Listing, address
from apeportal.web.pages import actor_of

register = template.Library()

ICONS = {"good": "✓", "bad": "✕", "warn": "▲", "quiet": "○"}
# The glossary's word for each stored value that differs from it.
SHOWN = {
    "ai-act": "AI Act",
    "attested": "signed",
    "not cited": "not signed",
    "not-evaluated": "not evaluated",
    "present": "stored",
    "subject": "commit",
    "unattested": "not signed",
}
# The words whose status has a colour of its own, by tone.
WORDS = {
    "good": "pass verified present approved approve completed aligned done active trusted succeeded",
    "bad": "block altered missing rejected reject failed cancelled misaligned revoked affected incomplete error",
    "warn": "escalate unverified open possible unreadable restricted proposed unattested alert",
}
TONES = {word: tone for tone, words in WORDS.items() for word in words.split()}


@register.filter
def visible(text: Any) -> SafeString:
    """Text from outside: escaped, with invisible and direction-changing characters spelled out."""
    escaped = escape(str(text))  # a diff calls this for each line, and Django's own takes four times as long
    return mark_safe(INVISIBLE.sub(lambda c: f'<span class="invisible">{code_point(c)}</span>', escaped))


@register.filter
def shown(value: Any) -> Any:
    """The word that people read for a value that the database, a URL or the API holds."""
    return SHOWN.get(str(value), value)


@register.simple_tag
def status(word: str, tone: str = "") -> SafeString:
    """An icon and a word. `tone` is good, bad, warn or quiet; common words have their own."""
    tone = tone or TONES.get(str(word).lower(), "quiet")
    label = visible(shown(word))
    return mark_safe(f'<span class="status {tone}"><span aria-hidden="true">{ICONS[tone]}</span> {label}</span>')


@register.simple_tag
def digest(value: str, url_name: str = "") -> SafeString:
    """The start of a digest, with a button that copies all of it. With a URL name, it is a link."""
    entire, start = escape(value), escape(value[:10])  # a list has hundreds, and `format_html` is slow
    short = f'<code title="{entire}">{start}</code>'
    if url_name:
        short = f'<a href="{escape(reverse(url_name, args=[value]))}">{short}</a>'
    button = f'<button type="button" data-copy="{entire}" aria-label="Copy {start}"></button>'
    return mark_safe(f'<span class="digest">{short}{button}</span>')


@register.simple_tag
def opened(things: edits.Values) -> SafeString:
    """The hidden field that `edits.unless_changed` reads."""
    return format_html('<input type="hidden" name="{}" value="{}">', edits.OPENED, edits.stamp(things))


@register.filter
def ago(moment: datetime | None) -> str:
    """A time such as "3 days ago", with the exact one as its tooltip."""
    if not moment:
        return "–"
    moment = moment.astimezone(UTC)
    words = re.sub(r", \d+\s\w+", "", str(naturaltime(moment)))  # "3 days, 2 hours ago" loses its second part
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', moment.isoformat(), f"{moment:%Y-%m-%d %H:%M:%S} UTC", words
    )


@register.filter
def link(address: str, label: str = "") -> SafeString:
    """A link for a web address from outside, and plain text for anything else."""
    if str(address).lower().startswith(("https://", "http://")) and not INVISIBLE.search(address):
        return format_html('<a href="{}" rel="noreferrer nofollow">{}</a>', address, visible(label or address))
    return visible(label or address)


def _current_url(request: HttpRequest, urls: Iterable[str]) -> str:
    """The longest of these URLs that the page's address starts with. Home counts only on the home page."""
    home = reverse("home")
    here = home + request.path_info.removeprefix("/")
    longest = max((url for url in urls if here.startswith(url)), key=len, default="")
    return "" if longest == home and here != home else longest


@register.simple_tag(takes_context=True)
def menu(context: template.Context) -> list[tuple[str, list[dict[str, Any]]]]:
    """The menu's sections, each with the links that this person may follow."""
    request = context["request"]
    actor = actor_of(request)
    every_link = itertools.chain.from_iterable(feature.links for feature in features())
    links = [link for link in every_link if actor and (actor.may_everywhere if link.whole else actor.may)(*link.roles)]
    links.sort(key=lambda link: (get_args(Section).index(link.section), link.order))
    urls = {link: reverse(link.url_name) for link in links}
    current = _current_url(request, urls.values())
    return [
        (section, [{"label": link.label, "url": urls[link], "current": urls[link] == current} for link in group])
        for section, group in itertools.groupby(links, lambda link: link.section)
    ]


@register.simple_tag
def shown_limit() -> tuple[str, ...] | None:
    """The repository patterns that this page is narrowed to."""
    return current_limit()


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
    """A column's heading, from a COLUMN as `Table` describes it."""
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
        has_rows = bool(page.rows if page else rows)
        if has_rows:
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
    body = parser.parse(("empty", "endtable"))
    advice = NodeList()
    if parser.next_token().contents == "empty":
        advice = parser.parse(("endtable",))
        parser.delete_first_token()
    return Table(rows, columns, body, advice)
