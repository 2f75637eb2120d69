"""The processes: they move messages between a transport, the pure rules and a store."""
