"""Moving message bodies between processes. `contract` says what every transport does."""
