"""Django's migrations of sagaflow's tables."""
