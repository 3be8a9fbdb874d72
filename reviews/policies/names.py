"""Comparing names as people write them."""

from collections.abc import Mapping


def one_person(names: set[str], logins: Mapping[str, str]) -> set[str]:
    """These spellings, with a mark for the member whom they name. Two such sets overlap if they are one person's."""
    return names | {f"member {logins[known]}" for known in names & logins.keys()}
