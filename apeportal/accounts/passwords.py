from django.core.exceptions import ValidationError

from apeportal.accounts.models import User


class NotIssuedValidator:
    """A password that must be changed cannot be changed to itself."""

    def validate(self, password: str, user: User | None = None) -> None:
        if user and user.must_change_password and user.check_password(password):
            raise ValidationError("An admin has seen this password. Choose another.", code="password_issued")

    def get_help_text(self) -> str:
        return "Your password can’t be one that an admin gave you."
