"""What a Newton fit leaves, by group."""

from typing import NamedTuple

import numpy as np

from fastprob_kernels.newton_state import MEASURES
from fastprob_kernels.statistic import body, record_size

from ..data.containers import Array

ALL_IDENTIFIED = np.empty((0, 0))


class Answers(NamedTuple):
    solutions: Array  # by group and class: the slopes, the intercept, and eta at the curvature's mean
    outcomes: Array
    curvatures: Array  # the prior's included; see the kernels' `finish`
    measures: Array
    identified: Array  # by group and term: 1, or NaN; with no rows if all are


def sizes(features: int, classes: int) -> tuple[tuple[int, int], tuple[int]]:
    """The shapes of one group's solutions and curvature."""
    terms = (features + 1) * classes
    return (classes, features + 2), (
        record_size(features) if classes == 1 else body(features) + terms * (terms + 1) // 2,
    )


def new_answers(features: int, classes: int, count: int) -> tuple[Array, Array, Array]:
    """Room for solutions, curvatures and measures."""
    solution, curvature = sizes(features, classes)
    return np.empty((count, *solution)), np.empty((count, *curvature)), np.empty((count, MEASURES))


def insert(answers: Answers, groups: Array, theirs: Answers) -> Answers:
    """Put `theirs` in the places of these groups."""
    if len(theirs.identified) and not len(answers.identified):
        answers = answers._replace(identified=np.ones((len(answers.outcomes), theirs.identified.shape[1])))
    for array, values in zip(answers, theirs, strict=True):
        if len(values):
            array[groups] = values
    return answers
