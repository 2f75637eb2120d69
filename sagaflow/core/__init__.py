"""The rules, and the data that they work on. Nothing here does I/O, reads a clock or draws a random number.

Each package imports only from those above it in this list:

- `protocol`: what processes send and store.
- `values`: how users' values become JSON and back.
- `definition`: what users write.
- `engine`: how a run moves. `inbox`: how a participant makes repeated commands harmless.
- `choreography`: how participants move a run with no orchestrator.
"""
