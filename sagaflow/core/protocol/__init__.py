"""The data that processes send and store, its limits, and the errors that they share. It holds no rules."""
