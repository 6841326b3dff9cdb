"""Conjugate families: a prior is pseudo-observations, and an update adds sufficient statistics."""
