from django.urls import path

from evidence.exposure import views

urlpatterns = [path("incidents/<int:pk>/exposure/", views.exposure, name="incident-exposure")]
