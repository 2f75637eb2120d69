"""`make chaos-rewind`: a soak in which the orchestrators' database goes back in time. See docs/chaos.md."""
