"""Grids of cells, the store that keeps their predictions, and the tables made from them."""
