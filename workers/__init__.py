"""An example shop: two sagas and four services.

Each of `orders`, `inventory`, `payments`, `shipping` and `notifications` is deployed by itself, and they share
only `contracts`. `shop` holds them all, for one process.
"""
