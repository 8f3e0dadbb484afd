"""Label configs: reading them, editing them, and our templates."""
