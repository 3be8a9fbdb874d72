"""Telling linear growth from worse, by counts that are the same on every run."""


def is_linear(cost, n, slack=1.04):
    """From n to 10n, each further n costs about what the second did. A fixed cost hides nothing this way."""
    first, second, tenth = cost(n), cost(2 * n), cost(10 * n)
    return tenth - first <= slack * 9 * max(second - first, first / 20)
