from django.urls import path

from evidence.attribution import views

urlpatterns = [
    path("subjects/<str:digest>/change/", views.change, name="change"),
    path("subjects/<str:digest>/change/lines/", views.lines, name="change-lines"),
    path("subjects/<str:digest>/agent-trace/", views.agent_trace_download, name="agent-trace"),
]
