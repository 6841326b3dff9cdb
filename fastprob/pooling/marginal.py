"""The marginal deviance of all the groups under one prior, and its derivatives, from one sweep over their factors."""

import math
from typing import NamedTuple

import numpy as np

from fastprob_kernels.pooling import LOG_DETERMINANT, ONE, SCORE, SQUARES, marginals, posteriors

from ..data.containers import Array
from ..parallel import run_each, share
from ..passes import solve_cost

LEAST_NOISE = 1e-10  # of y's spread; a perfect fit would otherwise have no maximum
_BLOCK_VALUES, _MOST_TASKS = 2**16, 16


class Prior(NamedTuple):
    """In a frame. Along each column of `basis` the coefficients vary independently, by `spreads` times the noise."""

    mean: Array
    basis: Array
    spreads: Array

    @property
    def root(self) -> Array:
        return np.asarray(self.basis * self.spreads)

    def place(self, standard: Array) -> Array:
        """Turn Gaussians over standard scores into Gaussians over the coefficients."""
        placed = np.tensordot(standard, self.root, (2, 1))
        placed[:, 0] += self.mean
        return placed


class Sweep(NamedTuple):
    """Derivatives are along the prior's basis, in units of the noise."""

    deviance: float  # less a constant
    rounding: float  # about the deviance's error
    noise: float
    information: Array  # about the mean
    score: Array  # of the log-likelihood, by the mean
    slope: Array  # of the deviance, by the covariance
    hessian: Array  # of the deviance, by what `gradient` is by

    @property
    def gradient(self) -> Array:
        """By the mean, then by a number for each pair i >= k, which is added to the covariance at (i, k) and (k, i)."""
        return np.append(-2 * self.score, 2 * self.slope[np.tril_indices(len(self.score))])


def pairs(terms: int) -> Array:
    """Where each entry of a symmetric matrix is in its lower triangle."""
    (i, k), places = np.tril_indices(terms), np.empty((terms, terms), int)
    places[i, k] = places[k, i] = np.arange(len(i))
    return places


def _table(factors: Array, prior: Prior) -> Array:
    terms = len(prior.mean)
    table = np.empty((len(factors), SCORE + terms * (terms + 2)))
    marginals(factors.reshape(len(factors), -1), table, *prior)
    return table


def _blocks(factors: Array) -> list[Array]:
    """Cut by size alone, so that sums do not depend on the number of threads."""
    length = max(_BLOCK_VALUES // factors[0].size, 256)
    return np.split(factors, range(length, len(factors), length))


def deviance_parts(factors: Array, prior: Prior) -> tuple[Array, Array]:
    """Each group's log determinant of its rows' covariance, and its squared distance from the mean, for unit noise."""
    parts = np.vstack(run_each(lambda block: _table(block, prior)[:, [LOG_DETERMINANT, SQUARES]], _blocks(factors)))
    return parts[:, 0], parts[:, 1]


def posterior(factors: Array, prior: Prior, spread: bool = True) -> Array:
    """Each group's Gaussian over standard scores, for unit noise: its mean and, with `spread`, the rows of a root."""
    count, terms = len(factors), len(prior.mean)
    answers = np.empty((count, 1 + terms * spread, terms))
    sliced = factors.reshape(count, -1), answers.reshape(count, answers[0].size)
    share(posteriors, sliced, (prior.mean, prior.root), 4 * solve_cost(terms + 1))
    return answers


def _totals(factors: Array, prior: Prior, entries: int) -> Array:
    """Sums over the groups of the table's columns: a row of them alone, then rows of them times the information."""

    def add_up(blocks: list[Array]) -> Array:
        tables = (_table(block, prior) for block in blocks)
        return np.asarray(sum(np.vstack([table[:, ONE] @ table, table[:, -entries:].T @ table]) for table in tables))

    blocks = _blocks(factors)
    return np.asarray(sum(run_each(add_up, [blocks[at::_MOST_TASKS] for at in range(min(len(blocks), _MOST_TASKS))])))


def sweep(factors: Array, prior: Prior, count: float | None) -> Sweep:
    """With the `count` of rows, the noise takes its likeliest value. With None it is one."""
    terms = len(prior.mean)
    (i, k), pair = np.tril_indices(terms), pairs(terms)
    totals = _totals(factors, prior, len(i))
    misfit, noise = totals[0, SQUARES], 1.0
    if count:
        noise = math.sqrt(misfit / count + LEAST_NOISE**2)
        misfit = 2 * count * math.log(noise)
    scores, outers, informations = np.split(totals[:, SCORE:], [terms, terms + len(i)], axis=1)
    scores, outers = scores / noise, outers / noise**2
    information, outer = informations[0, pair], outers[0, pair]

    # For a group of score a and information M, changes m in the mean and S in the covariance bend the deviance by
    # 2 (m + Sa)' M (m + Sa) - trace(MSMS).
    fourth, third, ways = (2 * outers - informations)[1:], scores[1:], ((i, k), (k, i))
    by_pairs = sum(fourth[pair[a[:, None], c], pair[b[:, None], d]] for a, b in ways for c, d in ways)
    mixed = 2 * (third[pair[:, i], k] + third[pair[:, k], i])
    hessian = np.block([[2 * information, mixed], [mixed.T, by_pairs]])
    if count:  # the noise follows, and takes up some of any change
        relief = 2 * np.append(scores[0], outer[i, k])
        hessian -= np.outer(relief, relief) / count

    size = totals[0, LOG_DETERMINANT] + abs(misfit) + (count + math.sqrt(count) / noise if count else 0.0)
    deviance = totals[0, LOG_DETERMINANT] + misfit
    return Sweep(deviance, 1e-14 * size, noise, information, scores[0], information - outer, hessian)
