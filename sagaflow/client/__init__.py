"""Starting runs, following them and acting on them. A client needs only the broker."""
