"""YOLO-World and closed-vocabulary YOLO detectors."""
