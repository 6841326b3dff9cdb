"""Data that is never in memory all at once: each partition is reduced to a statistic, and those are merged in order."""
