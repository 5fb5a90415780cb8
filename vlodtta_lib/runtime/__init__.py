"""Devices, precision, checkpoints and CLIP, shared by detection and open-world classification."""
