"""`make chaos`: the example shop under faults, and an audit of what it did. docs/chaos.md gives the method."""
