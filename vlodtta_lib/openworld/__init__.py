"""Open-world test-time adaptation: VLBO, its baselines, and the one loop that feeds them."""
