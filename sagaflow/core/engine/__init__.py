"""The rules that move a run. Start reading at `rules.apply`."""
