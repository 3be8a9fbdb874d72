from django.urls import path

from evidence.explorer.views import fleet, sessions, timeline

urlpatterns = [
    path("fleet/", fleet.developers, name="fleet"),
    path("fleet/commits/", fleet.commits, name="fleet-commits"),
    path("sessions/", sessions.sessions, name="sessions"),
    path("sessions/<str:digest>/", sessions.session, name="session"),
    path("sessions/<str:digest>/timeline/", timeline.timeline, name="timeline"),
    path("sessions/<str:digest>/timeline/rows/", timeline.rows, name="timeline-rows"),
    path("sessions/<str:digest>/timeline/overview/", timeline.overview, name="timeline-overview"),
    path("sessions/<str:digest>/timeline/text/", timeline.text, name="timeline-text"),
    path("sessions/<str:digest>/images/<int:event>/<int:number>/", timeline.image, name="timeline-image"),
]
