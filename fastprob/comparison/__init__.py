"""Comparing models by their evidence, and averaging over them."""
