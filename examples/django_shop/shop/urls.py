"""The shop's pages, and sagaflow's dashboard for its staff."""

from django.contrib import admin
from django.urls import include, path

from sagaflow.django.dashboard import dashboard
from shop import views

urlpatterns = [
    path("", views.place_order),
    path("orders/<int:pk>", views.show_order, name="order"),
    path("admin/", admin.site.urls),
    path("sagas/", include(dashboard())),
]
