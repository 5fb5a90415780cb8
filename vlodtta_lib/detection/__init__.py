"""VLOD-TTA and its baselines. Start at `methods.py`; the equations are in `iwe.py` and `ips.py`."""
