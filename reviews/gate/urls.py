from django.urls import path

from reviews.gate import views

urlpatterns = [
    path("gate/", views.inquiries, name="inquiries"),
    path("gate/<str:digest>/summary/", views.summary, name="verdict-summary"),
    path("forges/", views.forges, name="forges"),
    path("policy/", views.policy, name="policy"),
    path("policy/settings/", views.settings, name="policy-settings"),
    path("policy/file/", views.file, name="policy-file"),
    path("policy/export/", views.export, name="policy-export"),
    path("policy/new/", views.rule, name="new-rule"),
    path("policy/rules/<slug:name>/", views.rule, name="rule"),
]
