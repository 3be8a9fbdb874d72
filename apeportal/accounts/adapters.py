from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django.conf import settings
from django.http import HttpRequest, HttpResponse

from apeportal.accounts.models import User
from apeportal.errors import Forbidden
from apeportal.web.pages import refusal_page


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def pre_login(self, request: HttpRequest, user: User, **options: Any) -> HttpResponse | None:
        """Refuses a password or passkey for a single sign-on account, which the provider may have dropped."""
        by_provider = "sociallogin" in (options.get("signal_kwargs") or {})
        if settings.OIDC_URL and not by_provider and user.socialaccount_set.exists():  # type: ignore[attr-defined]
            return refusal_page(request, Forbidden("This account signs in through single sign-on."))
        return super().pre_login(request, user, **options)

    def add_message(self, request: HttpRequest, level: int, message_template: str = "", *args: Any, **kw: Any) -> None:
        if not message_template.endswith("logged_in.txt"):
            super().add_message(request, level, message_template, *args, **kw)
