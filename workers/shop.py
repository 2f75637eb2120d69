"""The whole shop in one app, for development and tests."""

from sagaflow import App
from workers import orders, self_service, wholesale
from workers.inventory import inventory
from workers.notifications import notifications
from workers.payments import payments
from workers.purchasing import purchasing
from workers.sales import sales
from workers.shipping import shipping
from workers.wallets import wallets

app = App(
    sagas=[*orders.app.all_sagas(), *self_service.app.all_sagas(), *wholesale.app.all_sagas()],
    participants=[inventory, payments, shipping, notifications, purchasing, sales, wallets],
)
