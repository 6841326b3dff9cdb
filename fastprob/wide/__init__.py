"""Fits that never form a Gram matrix of the terms: in the space of the rows, on the columns, or by iteration."""
