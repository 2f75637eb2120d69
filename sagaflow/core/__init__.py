"""Definitions, messages and rules. Nothing here does I/O, reads a clock or draws a random number.

Read in this order: `step` and `saga` (what users define), `state` and `messages` (what is stored and sent),
`turn`, `rules` and `actions` (how a run moves), `inbox` (how a participant makes repeats harmless).
"""
