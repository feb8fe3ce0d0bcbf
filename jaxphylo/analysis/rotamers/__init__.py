"""Side chains: their states in structures, and their prediction."""
