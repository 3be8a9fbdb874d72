"""Whom a review goes to."""

from collections.abc import Collection
from functools import cached_property

from apeportal.accounts.models import Membership, Team
from apeportal.db.sight import whole
from apeportal.workspaces.actors import Role
from evidence.formats.patterns import matches
from evidence.records.placements import repositories_of
from reviews.gate.models import Review


class Audience:
    """Who sees a review, and whose it is. A limited person needs its subject's repositories, and its own."""

    @whole()
    def __init__(self, review: Review) -> None:
        self._review = review
        self._teams = list(Team.objects.filter(workspace=review.workspace_id).order_by("name"))

    @cached_property
    def _needed(self) -> list[str]:
        review = self._review
        with whole():
            placed = repositories_of(review.workspace, review.subject_id)
        return [*placed, *filter(None, [review.repository])] if placed else []

    def _is_covered(self, patterns: Collection[str]) -> bool:
        return bool(patterns and self._needed) and all(matches(name, patterns) for name in self._needed)

    def includes(self, member: Membership, *roles: str) -> bool:
        """Whether the member has one of these roles for it."""
        rights = member.rights(self._teams)
        held = [rights[role] for role in roles if role in rights]
        patterns = [pattern for limit in held for pattern in limit]
        return member.user.is_active and (not all(held) or self._is_covered(patterns))

    def members(self, *roles: str) -> list[Membership]:
        members = (
            Membership.objects.filter(workspace=self._review.workspace_id)
            .select_related("user")
            .order_by("user__username")
        )
        return [member for member in members if self.includes(member, *roles)]

    @property
    def teams(self) -> list[Team]:
        """Those that review its repository. One with no limit owns no repository in particular."""
        return [team for team in self._teams if Role.REVIEWER in team.roles and self._is_covered(team.repositories)]

    @property
    def own_reviewers(self) -> list[Membership]:
        """The members of those teams, and the reviewers whose own limit covers it."""
        teams = {team.pk for team in self.teams}
        return [
            member
            for member in self.members(Role.REVIEWER)
            if teams.intersection(member.team_ids)
            or (Role.REVIEWER in member.roles and self._is_covered(member.repositories))
        ]
