"""An example shop.

`orders` and `self_service` have the sagas, and each service is a module that is deployed by itself. They share
`contracts`, and the definition of the choreographed saga. `shop` holds them all, for one process.
"""
