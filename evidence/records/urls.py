from django.urls import path

from evidence.records import views
from evidence.records import views as key_pages
from evidence.records import views as repository_pages

urlpatterns = [
    path("keys/", key_pages.keys, name="keys"),
    path("keys/identity/", key_pages.identity, name="identity-add"),
    path("keys/rotate/", key_pages.rotate, name="key-rotate"),
    path("keys/<int:pk>/", key_pages.public_key, name="public-key"),
    path("keys/<int:pk>/change/", key_pages.change, name="key-change"),
    path("keys/<int:pk>/withdraw/", key_pages.withdraw, name="key-withdraw"),
    path("repositories/", repository_pages.repositories, name="repositories"),
    path("repositories/preview/", repository_pages.preview, name="pattern-preview"),
    path("repositories/suggestions/", repository_pages.suggestions, name="repository-suggestions"),
    path("upload/", views.upload, name="upload"),
    path("evidence/<str:digest>/", views.evidence, name="evidence"),
]
