from django.urls import path

from reviews.overview import verdict_counts, views

urlpatterns = [
    path("", views.home, name="home"),
    path("verdict-chart/", verdict_counts.verdict_chart, name="verdict-chart"),
    path("subjects/", views.subjects, name="subjects"),
    path("subjects/<str:digest>/", views.subject, name="subject"),
]
