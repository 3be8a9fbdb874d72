from django.urls import path

from reviews.siem import views

urlpatterns = [
    path("siem/", views.webhooks, name="webhooks"),
    path("siem/<int:pk>/", views.change_webhook, name="webhook"),
]
