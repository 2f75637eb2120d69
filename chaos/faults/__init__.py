"""The kinds of fault. Each breaks something, and yields at the moment from which recovery is timed."""
