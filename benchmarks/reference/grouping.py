import numpy as np


def group_rows(by):
    """The sorted keys, and each one's rows."""
    order = np.argsort(by, kind="stable")
    keys, starts = np.unique(by[order], return_index=True)
    return keys, np.split(order, starts[1:])


def per_group(twin, by, *arrays, **options):
    """A twin's answers for each key, stacked."""
    return np.array([twin(*(array[rows] for array in arrays), **options) for rows in group_rows(by)[1]])
