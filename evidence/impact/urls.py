from django.urls import path

from evidence.impact.views import advisories, frozen, incidents, search

urlpatterns = [
    path("impact/", search.impact, name="impact"),
    path("impact/hits/", search.more_hits, name="impact-hits"),
    path("impact/summary/", search.summary, name="impact-summary"),
    path("impact/suggestions/", search.suggest, name="impact-suggestions"),
    path("impact/exports/", search.new_export, name="impact-exports"),
    path("impact/exports/<int:pk>/", search.export, name="impact-export"),
    path("impact/exports/<int:pk>/<str:name>/", search.export_file, name="impact-export-file"),
    path("impact/components/", search.components, name="components"),
    path("impact/advisories/", advisories.advisories, name="advisories"),
    path("impact/advisories/<int:pk>/", advisories.advisory, name="advisory"),
    path("impact/labels/", advisories.label, name="labels"),
    path("impact/feeds/", advisories.feeds, name="feeds"),
    path("impact/feeds/<int:pk>/", advisories.feeds, name="feed"),
    path("impact/saved/", incidents.saved_searches, name="saved-searches"),
    path("impact/saved/<int:pk>/", incidents.saved_search, name="saved-search"),
    path("impact/frozen/", frozen.new_frozen, name="freeze"),
    path("impact/frozen/<int:pk>/", frozen.signed_file, name="frozen-result"),
    path("impact/frozen/<int:pk>/hits/", frozen.frozen, name="frozen"),
    path("impact/frozen/<int:snapshot>/export/", search.new_export, name="frozen-export"),
    path("impact/text/", search.text_searches, name="grep"),
    path("impact/text/<int:pk>/", search.text_search, name="text-search"),
    path("impact/text/<int:pk>/<str:digest>/", search.text_excerpts, name="excerpts"),
    path("incidents/", incidents.incidents, name="incidents"),
    path("incidents/new/", incidents.new_incident, name="new-incident"),
    path("incidents/<int:pk>/", incidents.incident, name="incident"),
    path("incidents/<int:incident>/export/", search.new_export, name="incident-export"),
]
