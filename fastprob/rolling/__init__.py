"""Statistics and regressions over every trailing window."""
