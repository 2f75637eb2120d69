"""Placing an order, and showing how far it has got."""

from django import forms
from django.db import connection, transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from sagaflow import NotFound, Unavailable, WaitTimeout
from shop.models import Order
from shop.sagas import Placed, client, fulfil

OrderForm = forms.modelform_factory(Order, fields=["item", "quantity"])


def place_order(request: HttpRequest) -> HttpResponse:
    form = OrderForm(request.POST or None)
    if not form.is_valid():
        return render(request, "shop/form.html", {"form": form})
    with transaction.atomic():  # The run starts if and only if the order is saved, even while the broker is down.
        order = form.save()
        client.start(fulfil, Placed(order_id=order.pk), id=order.run_id, tx=connection)
    return redirect("order", order.pk)


def show_order(request: HttpRequest, pk: int) -> HttpResponse:
    order = get_object_or_404(Order, pk=pk)
    try:
        run = client.handle(fulfil, order.run_id).status(timeout=2)
    except (NotFound, Unavailable, WaitTimeout):
        run = None  # The order is safe, and the page looks again.
    is_moving = run is None or run.status in ("pending", "running", "compensating")
    return render(request, "shop/order.html", {"order": order, "run": run, "is_moving": is_moving})
