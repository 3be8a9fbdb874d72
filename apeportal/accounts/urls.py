from allauth.mfa.totp.views import activate_totp
from csp.constants import SELF
from csp.decorators import csp_update
from django.urls import path, re_path

from apeportal.accounts import views
from apeportal.web.pages import not_found

urlpatterns = [
    path("people/", views.members, name="members"),
    path("people/<int:pk>/", views.member, name="member"),
    path("people/<int:pk>/tokens/", views.add_token, name="token-add"),
    path("people/<int:pk>/tokens/<int:token>/revoke/", views.revoke_token, name="token-revoke"),
    path("people/<int:pk>/password/", views.reset_password, name="member-password"),
    path("people/<int:pk>/remove/", views.remove, name="member-remove"),
    path("teams/", views.teams, name="teams"),
    path("teams/<int:pk>/", views.team, name="team"),
    path("teams/<int:pk>/remove/", views.disband, name="team-remove"),
    path("approval-challenge/", views.approval_challenge, name="approval-challenge"),
    # Its QR code is a data: image.
    path("accounts/2fa/totp/activate/", csp_update({"img-src": [SELF, "data:"]})(activate_totp)),
    # An address decides whose work is one's own, so nobody changes theirs. An admin resets passwords.
    re_path(r"^accounts/(?:email/|confirm-email/|password/reset/|3rdparty/$)", not_found, {"exception": None}),
]
