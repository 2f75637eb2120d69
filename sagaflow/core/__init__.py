"""Definitions, messages and rules. Nothing here does I/O, reads a clock or draws a random number.

- What users define: `step`, `saga`, `checks`, `participant`, `events`, `app`.
- What is stored and sent: `plan`, `state`, `messages`, `wire`.
- How a run moves: `rules` takes each event to `starting`, `replies`, `timers`, `actions`, `children` or `chain`.
  They record what is new in a `turn`, and `advance` acts on it: forward through `locks` and `stages`, or back
  through `rollback`. `troubles` says what a failure, or doubt, does to either.
- How a participant makes repeats harmless: `inbox`.
"""
