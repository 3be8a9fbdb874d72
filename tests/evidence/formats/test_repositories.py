import random

import pytest
from django.utils import timezone

from apeportal.errors import Invalid
from evidence.formats.patterns import MOST_PATTERNS, in_scope, matches, on_any_host, read_pattern, read_patterns
from evidence.records.models import Subject
from evidence.records.repositories import within


def store(portal, names):
    Subject.objects.bulk_create(
        Subject(workspace=portal.workspace, value=number, repository=name, ended_at=timezone.now())
        for number, name in enumerate(names)
    )


def in_postgres(patterns):
    return set(Subject.objects.filter(within("repository", patterns)).values_list("repository", flat=True))


@pytest.mark.parametrize(
    ("typed", "pattern"),
    [
        (" GitHub.com/Acme/ ", "github.com/acme"),
        ("git@github.com:acme/*", "github.com/acme/*"),
        ("https://bot:secret@github.com/acme/orders.git", "github.com/acme/orders"),
        ("https://github.com/acme/orders?tab=readme-ov-file#readme", "github.com/acme/orders"),
        ("https://git.example.com:8443", "git.example.com"),
        ("gitserver/shop/*", "gitserver/shop/*"),
        ("file:///srv/git/orders.git", "/srv/git/orders"),
        ("*/shop/orders", "*/shop/orders"),
        ("*", "*"),
    ],
)
def test_a_pattern_has_one_spelling(typed, pattern):
    assert read_pattern(typed) == pattern == read_pattern(pattern)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        (" ", "Name a repository"),
        ("https://", "Name a repository"),
        ("acme/orders", "as in github.com/acme/orders"),
        ("/acme/orders", "such as github.com/acme/orders"),
        ("github.com//orders", "such as github.com/acme/orders"),
        ("github.com/acme/order?", "no wildcard but"),
        ("github.com/acme/{orders}", "no wildcard but"),
        ("^github\\.com/acme/.*$", "no wildcard but"),
        ("!github.com/acme/docs", "no wildcard but"),
        ("github.com/acme/a, github.com/acme/b", "each by itself"),
        ("'github.com/acme/*'", "no quotes"),
        ("github.com/acme/or\u200bders", r"u200b"),
        ("https://github.com/acme/orders/tree/main", "Type github.com/acme/orders.$"),
        ("https://gitlab.com/acme/shop/orders/-/merge_requests/4", "Type gitlab.com/acme/shop/orders.$"),
        ("github.com/" + "a" * 300, "up to 300 characters"),
    ],
)
def test_a_pattern_that_can_match_nothing_is_refused_with_advice(typed, advice):
    with pytest.raises(Invalid, match=advice):
        read_pattern(typed)


def test_a_refusal_does_not_repeat_a_token():
    with pytest.raises(Invalid) as refusal:
        read_pattern("https://bot:secret@github.com/acme/orders/pulls")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("repository", "limits", "counts"),
    [
        ("", [], True),
        ("", ["*"], False),
        ("github.com/acme/orders", ["github.com/acme/*"], True),
        ("github.com/acme/orders", ["github.com/acme"], True),
        ("github.com/acme/orders", ["github.com"], True),
        ("github.com/acme/orders", ["acme/orders"], False),
        ("github.com/acme-labs/orders", ["github.com/acme"], False),
        ("github.com.example.net/acme/orders", ["github.com"], False),
        ("github.com/acme/a", ["github.com/acme/[ab]"], False),
    ],
)
def test_a_limit_covers_its_repositories_and_no_others(repository, limits, counts):
    assert in_scope(repository, limits) is counts


def test_only_a_lone_star_covers_an_unknown_repository():
    assert matches("", ["*"])
    assert not matches("", ["*/*", "*.com", "github.com"])


def test_a_name_without_its_host_matches_whole_steps():
    names = ["shop/orders", "a.test/shop/orders", "a.test/eu/shop/orders", "a.test/workshop/orders", "a.test/shop/o"]
    assert [name for name in names if matches(name, on_any_host(["shop/orders"]))] == names[:3]


def test_python_and_postgres_agree_on_every_pattern(portal):
    chance = random.Random(16)
    pieces = [*"aaabb///.-é%_[]?+()\\$^ \n", "ab", "a.b"]

    def text(*extra):
        return "".join(chance.choices([*pieces, *extra], k=chance.randrange(6)))

    lists = [[text(*"*****") or "*" for _ in range(chance.randrange(3))] for _ in range(300)]
    near = {pattern.replace("*", text()) + text() for patterns in lists for pattern in patterns for _ in range(4)}
    store(portal, names := {"", *near})
    partial_matches = 0
    for patterns in lists:
        in_python = {name for name in names if matches(name, patterns)}
        assert in_postgres(patterns) == in_python, patterns
        partial_matches += 0 < len(in_python) < len(names)
    assert partial_matches > 100


def test_the_largest_list_that_is_accepted_can_be_matched(portal):
    patterns = on_any_host(read_patterns(f"host{number}.test/" + "a*" * 140 + "b" for number in range(MOST_PATTERNS)))
    hit, miss = "host7.test/" + "a" * 280 + "b", "host7.test/" + "a" * 280
    store(portal, [hit, miss])
    assert in_postgres(patterns) == {hit}
    assert matches(hit, patterns)
    assert not matches(miss, patterns)
