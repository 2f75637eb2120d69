"""The commands that set up and watch a whole deployment."""
