from django.urls import path

from evidence.runtime import views

urlpatterns = [
    path("executions/", views.executions, name="executions"),
    path("executions/<uuid:pk>/", views.execution, name="execution"),
    path("executions/<uuid:pk>/live/", views.live, name="execution-live"),
    path("executions/<uuid:pk>/replay/", views.proposal, name="replay-proposal"),
    path("executions/replays/", views.replays, name="replays"),
    path("executions/replays/<int:pk>/", views.replay, name="replay"),
    path("sessions/<str:digest>/execution/", views.of_log, name="log-execution"),
    path("subjects/<str:digest>/receipts/", views.verdicts, name="receipt-verdicts"),
    path("runtimes/", views.runtimes, name="runtimes"),
]
