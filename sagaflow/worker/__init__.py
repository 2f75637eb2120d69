"""The process that takes commands through the inbox and calls their handlers."""
