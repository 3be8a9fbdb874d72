import pytest

from evidence.formats.globs import in_scope


@pytest.mark.parametrize(
    ("repository", "limits", "counts"),
    [
        ("", [], True),
        ("", ["*"], False),
        ("github.com/acme/orders", ["GitHub.com/Acme/*"], True),
        ("github.com/acme/orders", ["github.com/acme"], True),
        ("github.com/acme-labs/orders", ["github.com/acme"], False),
        ("github.com/acme/a", ["github.com/acme/[ab]"], False),
    ],
)
def test_a_limit_covers_its_repositories_and_no_others(repository, limits, counts):
    assert in_scope(repository, limits) is counts
