import numpy as np


def group_rows(by):
    """The sorted keys, and each one's rows."""
    order = np.argsort(by, kind="stable")
    keys, starts = np.unique(by[order], return_index=True)
    return keys, np.split(order, starts[1:])


def per_group(twin, by, *arrays, **options):
    """A twin's answers for each key, stacked."""
    return np.array([twin(*(array[rows] for array in arrays), **options) for rows in group_rows(by)[1]])


def by_size(twin, by, X, y, weights):
    """As `per_group`, for a twin that takes stacks. Groups of about one size are padded with rows of no weight."""
    order = np.argsort(by, kind="stable")
    ordered = by[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    sizes, answers = np.diff(starts, append=len(by)), None
    classes = np.ceil(3 * np.log2(sizes))
    for chosen in (np.flatnonzero(classes == each) for each in np.unique(classes)):
        steps = np.arange(sizes[chosen].max())
        real = steps < sizes[chosen, None]
        rows = order[starts[chosen, None] + steps * real]
        found = twin(X[rows], y[rows], weights[rows] * real if weights is not None else None if real.all() else real)
        answers = np.empty((len(sizes), *found.shape[1:])) if answers is None else answers
        answers[chosen] = found
    return answers
