"""Partial pooling: a Gaussian prior over every group's coefficients, learned from the groups."""
