from django.urls import path

from evidence.impact.views import advisories, exports, incidents, saved, searching, text

urlpatterns = [
    path("impact/", searching.impact, name="impact"),
    path("impact/hits/", searching.more_hits, name="impact-hits"),
    path("impact/summary/", searching.summary, name="impact-summary"),
    path("impact/suggestions/", searching.suggest, name="impact-suggestions"),
    path("impact/exports/", exports.start, name="impact-exports"),
    path("impact/exports/<int:pk>/", exports.export, name="impact-export"),
    path("impact/exports/<int:pk>/<str:name>/", exports.export_file, name="impact-export-file"),
    path("impact/components/", searching.components, name="components"),
    path("impact/advisories/", advisories.advisories, name="advisories"),
    path("impact/advisories/<int:pk>/", advisories.advisory, name="advisory"),
    path("impact/labels/", advisories.label, name="labels"),
    path("impact/feeds/", advisories.feeds, name="feeds"),
    path("impact/feeds/<int:pk>/", advisories.feeds, name="feed"),
    path("impact/saved/", saved.saved_searches, name="saved-searches"),
    path("impact/saved/<int:pk>/", saved.saved_search, name="saved-search"),
    path("impact/frozen/<int:pk>/", saved.frozen_result, name="frozen-result"),
    path("impact/text/", text.text_searches, name="grep"),
    path("impact/text/<int:pk>/", text.text_search, name="text-search"),
    path("impact/text/<int:pk>/<str:digest>/", text.excerpts, name="excerpts"),
    path("incidents/", incidents.incidents, name="incidents"),
    path("incidents/new/", incidents.new_incident, name="new-incident"),
    path("incidents/<int:pk>/", incidents.incident, name="incident"),
    path("incidents/<int:incident>/export/", exports.start, name="incident-export"),
]
