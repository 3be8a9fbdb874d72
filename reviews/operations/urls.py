from django.urls import path

from reviews.operations import views

urlpatterns = [path("trail/integrity/", views.integrity, name="integrity")]
