"""Tags and filters that every template has."""

import itertools
import re
from datetime import UTC, datetime
from typing import Any, get_args

from django import template
from django.contrib.humanize.templatetags.humanize import naturaltime
from django.urls import reverse
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe

from apeportal.text import INVISIBLE, code_point
from apeportal.web import edits
from apeportal.web.features import Section, features
from apeportal.web.pages import actor_of

register = template.Library()

ICONS = {"good": "✓", "bad": "✕", "warn": "▲", "quiet": "○"}
WORDS = {
    "good": "pass verified present approved approve completed aligned done active trusted succeeded",
    "bad": "block altered missing rejected reject failed cancelled misaligned revoked affected incomplete error",
    "warn": "escalate unverified open possible unreadable restricted proposed unattested alert",
}
TONES = {word: tone for tone, words in WORDS.items() for word in words.split()}


@register.filter
def visible(text: Any) -> SafeString:
    """Text from outside: escaped, with invisible and direction-changing characters spelled out."""
    return mark_safe(INVISIBLE.sub(lambda c: f'<span class="invisible">{code_point(c)}</span>', escape(text)))


@register.simple_tag
def status(word: str, tone: str = "") -> SafeString:
    """An icon and a word. `tone` is good, bad, warn or quiet; common words have their own."""
    tone = tone or TONES.get(str(word).lower(), "quiet")
    return format_html(
        '<span class="status {}"><span aria-hidden="true">{}</span> {}</span>', tone, ICONS[tone], visible(word)
    )


@register.simple_tag
def digest(value: str, url_name: str = "") -> SafeString:
    """Short, copyable, and linked if a URL name is given."""
    short = format_html('<code title="{}">{}</code>', value, value[:10])
    if url_name:
        short = format_html('<a href="{}">{}</a>', reverse(url_name, args=[value]), short)
    return format_html(
        '<span class="digest">{}<button type="button" data-copy="{}" aria-label="Copy {}"></button></span>',
        short,
        value,
        value[:10],
    )


@register.simple_tag
def opened(things: edits.Values) -> SafeString:
    """The hidden field that `edits.unless_changed` reads."""
    return format_html('<input type="hidden" name="{}" value="{}">', edits.OPENED, edits.stamp(things))


@register.filter
def ago(moment: datetime | None) -> str:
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


@register.simple_tag(takes_context=True)
def menu(context: template.Context) -> list[tuple[str, list[dict[str, Any]]]]:
    request = context["request"]
    actor = actor_of(request)
    links = [link for feature in features() for link in feature.links if actor and actor.may(*link.roles)]
    links.sort(key=lambda link: (get_args(Section).index(link.section), link.order))
    urls = {link: reverse(link.url_name) for link in links}
    here = reverse("home") + request.path_info[1:]
    current = max((url for url in urls.values() if here.startswith(url)), key=len, default="")
    if current == reverse("home") != here:
        current = ""
    return [
        (section, [{"label": link.label, "url": urls[link], "current": urls[link] == current} for link in group])
        for section, group in itertools.groupby(links, lambda link: link.section)
    ]
