"""The commands that create, check and describe an app."""
