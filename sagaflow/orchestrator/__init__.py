"""The process that applies the engine's rules to stored runs."""
