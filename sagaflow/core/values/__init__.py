"""Turning users' values into JSON and back. `Codec` does it, and keeps these rules:

- A value arrives as it was sent. The sender reads its own JSON back, and refuses a value that would change.
- A value is judged once, when it is new. A check that it has passed does not refuse it later.
- Stored JSON is only ever added to. A process that knows less about a value passes the rest of it on.
"""
