from django.urls import path

from reviews.assessments import views

urlpatterns = [
    path("findings/", views.findings, name="findings"),
    path("findings/decisions/", views.decisions, name="decisions"),
    path("findings/rules/", views.rules, name="finding-rules"),
    path("findings/rules/effects/", views.set_effects, name="finding-effects"),
    path("findings/documents/<int:pk>/release/", views.release_document, name="release-document"),
    path("findings/prose/", views.policies, name="prose-policies"),
    path("findings/prose/<slug:name>/retire/", views.retire_policy, name="retire-prose-policy"),
    path("findings/evaluator/", views.evaluator, name="evaluator"),
]
