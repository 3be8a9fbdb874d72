"""Refusals, by remedy. Each message is written for the person who will read it."""


class Refusal(Exception):
    """An error that is shown to the user. `status` is its HTTP status."""

    status = 400


class Invalid(Refusal):
    """The input is wrong."""


class Forbidden(Refusal):
    """The wrong role, or a refused credential."""

    status = 403


class WholeWorkspace(Forbidden):
    """Not for someone who is limited to certain repositories."""

    def __init__(self) -> None:
        super().__init__("This concerns the whole workspace, and your role is limited to certain repositories.")


class NotFound(Refusal):
    status = 404


class Conflict(Refusal):
    """The input was right for a state that no longer holds."""

    status = 409


class Gone(Refusal):
    """Deleted for good."""

    status = 410


class TooLarge(Refusal):
    status = 413


class Unavailable(Refusal):
    """Something that the portal depends on did not answer. Trying again may work."""

    status = 503
