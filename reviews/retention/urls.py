from django.urls import path

from reviews.retention.views import holds, requests

urlpatterns = [
    path("erasures/", requests.requests, name="erasures"),
    path("erasures/<int:pk>/", requests.one_request, name="erasure"),
    path("erasures/<int:pk>/passages/<int:item>/", requests.passages, name="erasure-passages"),
    path("erasures/<int:pk>/events/<int:item>/", requests.event_passages, name="erasure-event-passages"),
    path("erasures/<int:pk>/letter/", requests.letter, name="erasure-letter"),
    path("erasures/<int:pk>/export/", requests.export, name="erasure-export"),
    path("holds/", holds.holds, name="holds"),
    path("holds/new/", holds.new_hold, name="hold-new"),
    path("holds/<int:pk>/", holds.one_hold, name="hold"),
    path("holds/<int:pk>/logs/", holds.held_logs, name="held-logs"),
    path("retention/", holds.rules, name="retention"),
    path("retention/rules/<int:pk>/", holds.one_rule, name="retention-rule"),
    path("retention/deleted/", holds.deleted, name="deleted-logs"),
    path("retention/restricted/", holds.restricted, name="restricted-logs"),
    path("retention/personal-data/", holds.personal_data, name="personal-data"),
    path("sessions/<str:digest>/standing/", holds.log_panel, name="log-standing"),
]
