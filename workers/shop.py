"""The whole shop in one app, for development and tests."""

from sagaflow import App
from workers.inventory import inventory
from workers.notifications import notifications
from workers.orders import place_order, provision_merchant
from workers.payments import payments
from workers.shipping import shipping

app = App(sagas=[place_order, provision_merchant], participants=[inventory, payments, shipping, notifications])
