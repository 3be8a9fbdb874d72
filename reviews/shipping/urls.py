from django.urls import path

from reviews.shipping import views

urlpatterns = [
    path("releases/", views.releases, name="releases"),
    path("releases/artifacts/", views.artifacts, name="artifacts"),
    path("releases/environments/", views.environments, name="environments"),
    path("releases/histories/", views.histories, name="histories"),
    path("releases/<str:digest>/", views.release, name="release"),
    path("subjects/<str:digest>/whereabouts/", views.commit_whereabouts, name="whereabouts"),
    path("releases/<str:digest>/bundle/", views.bundle, name="release-bundle"),
    path("releases/<str:digest>/cyclonedx/", views.bill, name="release-bill"),
]
