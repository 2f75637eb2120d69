"""The shop's first tables."""

from django.db import migrations, models


def _id() -> tuple[str, models.BigAutoField]:
    return "id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Order", [_id(), ("item", models.CharField(max_length=50)), ("quantity", models.PositiveIntegerField())]
        ),
        migrations.CreateModel("Reservation", [_id(), ("order", models.ForeignKey("shop.Order", models.CASCADE))]),
        migrations.CreateModel("Shipment", [_id(), ("order", models.ForeignKey("shop.Order", models.CASCADE))]),
    )
