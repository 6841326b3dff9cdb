"""Restating records for new levels of their categorical columns, or for another order of the columns."""

import numpy as np

from fastprob_kernels.statistic import MEAN, WEIGHT, body, position, record_size

from .crossproducts import triangularise
from .data.containers import Array
from .data.keys import find
from .data.schema import Schema


def moves(old: Schema, new: Schema) -> tuple[Array, list[tuple[int, range]]]:
    """The new place of each old term. Then, for each reference level that gets a term: its place, and its old peers."""
    places, promoted, targets = [np.empty(0, int)], [], new.places()
    for name, peers in old.places().items():
        place = targets[name]
        if name not in old.levels:
            places.append(np.array(place))
            continue
        terms = find(new.levels[name], old.levels[name]) + place.stop - len(new.levels[name])
        places.append(terms[len(terms) - len(peers) :])
        if len(terms) > len(peers) and terms[0] >= place.start:
            promoted.append((int(terms[0]), peers))
    return np.concatenate(places), promoted


def widen_factors(records: Array, old: Schema, new: Schema) -> Array:
    """Factored records of [X, y]."""
    (places, promoted), count, before, width = moves(old, new), len(records), old.width, new.width
    places, (i, j) = np.append(places, np.arange(new.features, width)), np.triu_indices(before)
    result = np.zeros((count, record_size(width)))
    result[:, :MEAN] = records[:, :MEAN]
    means, lows = records[:, MEAN : MEAN + before], records[:, MEAN + before : body(before)]
    result[:, MEAN + places], result[:, MEAN + width + places] = means, lows
    if not promoted and (np.diff(places) > 0).all():  # a new level's column is zero, so the triangle stands
        result[:, position(width, places[i], places[j])] = records[:, body(before) :]
        return result
    rows = np.zeros((count, before, width))
    rows[:, i, places[j]] = records[:, body(before) :]
    for term, peers in promoted:  # it is one less the sum of its peers
        share = (1 - means[:, peers].sum(axis=1) - lows[:, peers].sum(axis=1)) * (records[:, WEIGHT] > 0)
        varies = np.abs(share - share.round()) > 1e-14 * (1 + len(peers))
        result[:, MEAN + term] = np.where(varies, share, share.round())
        rows[:, :, term] = -rows[:, :, places[peers]].sum(axis=2) * varies[:, None]
    result[:, body(width) :] = triangularise(rows)
    return result
