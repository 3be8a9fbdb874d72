from django.urls import path

from reviews.retention.views import holds, logs, requests, rules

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
    path("retention/", rules.rules, name="retention"),
    path("retention/rules/<int:pk>/", rules.one_rule, name="retention-rule"),
    path("retention/deleted/", logs.deleted, name="deleted-logs"),
    path("retention/restricted/", logs.restricted, name="restricted-logs"),
    path("retention/personal-data/", logs.personal_data, name="personal-data"),
    path("sessions/<str:digest>/standing/", logs.log_panel, name="log-standing"),
]
