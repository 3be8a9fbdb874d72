from django.urls import path

from evidence.explorer import graph_views, session_list, session_views, timeline_views

urlpatterns = [
    path("sessions/", session_list.sessions, name="sessions"),
    path("sessions/<str:digest>/", session_views.session, name="session"),
    path("sessions/<str:digest>/timeline/", timeline_views.timeline, name="timeline"),
    path("sessions/<str:digest>/timeline/rows/", timeline_views.rows, name="timeline-rows"),
    path("sessions/<str:digest>/timeline/overview/", timeline_views.overview, name="timeline-overview"),
    path("sessions/<str:digest>/timeline/text/", timeline_views.text, name="timeline-text"),
    path("sessions/<str:digest>/images/<int:event>/<int:number>/", timeline_views.image, name="timeline-image"),
    path("subjects/<str:digest>/graph/", graph_views.graph, name="graph"),
    path("subjects/<str:digest>/graph/full/", graph_views.graph_page, name="graph-page"),
]
