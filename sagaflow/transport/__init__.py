"""Moving envelopes between processes.

`publisher` and `receiver` send and take envelopes, by the routes in `topology`. They work on any transport that keeps
the `contract`: `rabbitmq`, or the `local` queues of embedded mode.
"""
