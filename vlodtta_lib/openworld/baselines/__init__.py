"""The methods that VLBO is compared with, one per file. See docs/open-world-baselines.md."""
