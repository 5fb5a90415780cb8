"""The result store, its keys and the provenance of each result."""
