from django.urls import path

from reviews.desk import own, views

urlpatterns = [
    path("reviews/", views.queue, name="queue"),
    path("reviews/next/", views.start, name="next-review"),
    path("reviews/together/", views.together, name="decide-together"),
    path("reviews/challenge/", views.passkey_challenge, name="passkey-challenge"),
    path("reviews/<int:pk>/", views.review, name="review"),
    path("reviews/<int:pk>/exception/", views.exception, name="review-exception"),
    path("reviews/<int:pk>/act/", views.act, name="review-act"),
    path("reviews/<int:pk>/diff/", views.diff, name="review-diff"),
    path("mine/", own.my_processes, name="my-processes"),
]
