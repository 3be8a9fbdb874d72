"""Comparing names as people write them."""

from collections.abc import Mapping


def has_host(repository: str) -> bool:
    """False for a name such as `acme/orders`, which could be anywhere."""
    host, *path = repository.split("/")
    return "." in host or "*" in host or len(path) > 1


def one_person(names: set[str], logins: Mapping[str, str]) -> set[str]:
    """These spellings, with a mark for the member whom they name. Two such sets overlap if they are one person's."""
    return names | {f"member {logins[known]}" for known in names & logins.keys()}
