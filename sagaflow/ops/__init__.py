"""Looking at runs and repairing them. Everything here returns data, and leaves it to the caller to show."""
