"""A likelihood row by row, for the solvers that hold each row's eta."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from fastprob_kernels.families import BINOMIAL, MULTINOMIAL
from fastprob_kernels.links import IDENTITY, LOGIT
from fastprob_kernels.scores import ETA, FIELDS, INFORMATION, LOSS, Y, eta_near, score_rows
from fastprob_kernels.simd import padded

from ..data.containers import Array
from .likelihood import Likelihood


class Misfit(NamedTuple):
    loss: float
    pearson: float
    scores: Array  # by class and row
    curvatures: Array  # by row: the weight and, for one class, the information
    shares: Array  # each class's probability, if there are many


class Observations:
    """With many classes, y is the class's number. Etas run by class and row, and leave out the offsets."""

    def __init__(self, likelihood: Likelihood, y: Array, weights: Array, offsets: Array | float = 0.0) -> None:
        self.likelihood, self.y, self.weights, self.offsets = likelihood, y, weights, offsets
        self._table = np.ones((FIELDS, padded(len(y))))

    def misfit(self, etas: Array) -> Misfit:
        likelihood, weights, count = self.likelihood, self.weights, len(self.y)
        if likelihood.kind == MULTINOMIAL:
            logs, chosen = log_softmax(etas, axis=0), self.y == np.arange(len(etas))[:, None]
            shares, losses, pearson = np.exp(logs), -(logs * chosen).sum(axis=0), math.nan
            others = shares * ~chosen  # their sum keeps the digits that one less the chosen share would lose
            scores, curvatures = (chosen * others.sum(axis=0) - others) * weights, weights
        else:
            self._table[Y, :count], self._table[ETA, :count] = self.y, etas[0] + self.offsets
            score_rows(likelihood.kind, likelihood.link, likelihood.power, likelihood.theta or 1.0, self._table)
            losses, score, information, squares = self._table[LOSS:INFORMATION, :count]
            scores, curvatures, shares = (score * weights)[None], information * weights, np.empty((0, 0))
            pearson = float(np.einsum("i,i", squares, weights))
        return Misfit(float((losses * weights).sum()), pearson, scores, curvatures, shares)

    def levels(self, etas: Array) -> Array:
        """What to add to each class's etas, to fit the mean of y roughly."""
        if (classes := len(etas)) > 1:
            shares = np.bincount(self.y.astype(int), self.weights, classes) / self.weights.sum()
            return np.asarray(np.log(shares + 1e-300))
        mean, link = float(np.average(self.y, weights=self.weights)), self.likelihood.link
        if link >= LOGIT or self.likelihood.kind == BINOMIAL:
            mean = min(max(mean, 1e-9), 1 - 1e-9)
        level = eta_near(link, mean if mean > 0 or link == IDENTITY else 1e-9)
        return np.array([level - np.average(etas[0] + self.offsets, weights=self.weights)])
