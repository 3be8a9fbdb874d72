from django.urls import path

from reviews.desk.views import own, queue, review, signing

urlpatterns = [
    path("reviews/", queue.queue, name="queue"),
    path("reviews/next/", queue.start, name="next-review"),
    path("reviews/together/", signing.together, name="decide-together"),
    path("reviews/challenge/", signing.passkey_challenge, name="passkey-challenge"),
    path("reviews/<int:pk>/", review.review, name="review"),
    path("reviews/<int:pk>/exception/", signing.exception, name="review-exception"),
    path("reviews/<int:pk>/act/", review.act, name="review-act"),
    path("reviews/<int:pk>/diff/", review.diff, name="review-diff"),
    path("mine/", own.my_processes, name="my-processes"),
]
