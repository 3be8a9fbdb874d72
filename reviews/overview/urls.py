from django.urls import path

from reviews.overview import views

urlpatterns = [
    path("", views.home, name="home"),
    path("verdict-chart/", views.verdict_chart, name="verdict-chart"),
    path("subjects/", views.subjects, name="subjects"),
    path("subjects/<str:digest>/", views.subject, name="subject"),
    path("subjects/<str:digest>/graph/", views.graph, name="graph"),
    path("subjects/<str:digest>/graph/full/", views.graph_page, name="graph-page"),
]
