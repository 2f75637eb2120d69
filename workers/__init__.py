"""An example shop.

`orders`, `self_service` and `wholesale` have the sagas, and each service is a module that is deployed by itself.
They share `contracts`, and the definition of the choreographed saga. `shop` holds them all, for one process.
"""
