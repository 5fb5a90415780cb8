"""Grounding DINO on transformers and on MMDetection."""
