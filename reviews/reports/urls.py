from django.urls import path

from reviews.reports import views

urlpatterns = [
    path("reports/", views.reports, name="reports"),
    path("reports/new/", views.export, name="export"),
    path("reports/<int:pk>/", views.report, name="report"),
    path("reports/<int:pk>/zip/", views.download, name="report-zip"),
    path("erasures/<int:pk>/recipients/", views.recipients, name="erasure-recipients"),
    path("reports/schedules/<int:pk>/stop/", views.unschedule, name="unschedule"),
    path("systems/", views.system_list, name="systems"),
    path("systems/new/", views.system, name="new-system"),
    path("systems/<int:pk>/", views.system, name="system"),
]
