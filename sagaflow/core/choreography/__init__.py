"""Runs that participants move on by themselves."""
