"""Task runners for detection and open-world streams."""
