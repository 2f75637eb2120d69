"""Runs that their participants move on by themselves. docs/choreography.md describes them for users.

The participant that has finished a step applies the engine's rules itself, and sends the next command with the whole
run attached. That attachment is a hop.

- `starts`: the first participant records a new run and sends its first command.
- `hops`: each participant makes the next hop, and stores it with its step's outcome.
- `following`: an orchestrator, if there is one, records the hops, and takes the run over when it must act.

The engine reaches this package only through `transition.Mode`, and each role only through its own `choreography`
module. Elsewhere, only the formats, the queues and their permissions know of it.
"""
