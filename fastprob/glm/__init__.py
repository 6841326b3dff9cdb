"""Models fitted by Newton's method."""
