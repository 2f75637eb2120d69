"""Cases for sagaflow alone, which run by name. Each checks what it has done."""
