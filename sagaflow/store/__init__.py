"""Where runs, inbox records and the outbox are kept.

`database` is the contract of a backend. It gives out one store for each subject, whose operations are described in
`runs`, `inbox`, `outbox` and `admin`. The backends are `postgres` and `sqlite`, which share the code in `sql`.
"""
