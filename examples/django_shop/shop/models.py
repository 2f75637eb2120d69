"""An order, and what its saga does for it. Nothing here is unique, so a repeated step would show as a second row."""

from django.db import models


class Order(models.Model):
    item = models.CharField(max_length=50)
    quantity = models.PositiveIntegerField()

    @property
    def run_id(self) -> str:
        return f"order-{self.pk}"


class Reservation(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)


class Shipment(models.Model):
    order = models.ForeignKey(Order, models.CASCADE)
