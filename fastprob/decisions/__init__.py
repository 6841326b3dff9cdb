"""Choosing the action of least expected loss."""
