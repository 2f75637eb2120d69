"""The commands that start, show and repair runs."""
