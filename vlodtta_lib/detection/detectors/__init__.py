"""Open-vocabulary detectors behind one interface, `base.Detector`."""
