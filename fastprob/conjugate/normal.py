"""Normal families. Raw sums of squares would lose the variance of data far from zero, so they keep centred records.

`tau` is (centre, scatter matrix, degrees of freedom), and `nu` is the centre's weight.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import multigammaln

from fastprob_kernels.statistic import MEAN, WEIGHT

from ..data.batch import Batch
from ..data.containers import Array
from ..moments import MomentStream, square_positions
from .base import ExponentialFamily, positive
from .comparing import against_spikes, against_strength, maximise_evidence

_LOG_2PI, _LEAST_DRAW = np.log(2 * np.pi), 1e-250  # a draw that divides another is floored, to keep that finite


class MeanAndVariance(NamedTuple):
    mean: Any
    variance: Any


class MeanAndCovariance(NamedTuple):
    mean: Any
    covariance: Any


def _finite(mean: Any, ndim: int) -> Any:
    array = np.array(mean, float)
    if array.ndim != ndim or not array.size or not np.isfinite(array).all():
        raise ValueError(f"mean must be a finite {'vector' if ndim else 'number'}, not {mean!r}.")
    return array if ndim else float(array)


def _lift(value: Any, axes: int) -> Array:
    return np.reshape(value, np.shape(value) + (1,) * axes)


class _Normal(MomentStream, ExponentialFamily):  # type: ignore[misc]
    @property
    def _size(self) -> int:  # type: ignore[override]
        return int(np.size(self.parameters["mean"]))

    def update(self, x: Any, sample_weight: Any = None, by: Any = None, time: Any = None) -> Self:  # type: ignore[override]
        """Add observations. A weight is a number of repeats."""
        return super().update(x, sample_weight, by, time)

    def _check_batch(self, batch: Batch) -> None:
        if batch.schema.features != self._size:
            raise ValueError(f"x has shape {batch.X.shape}, but the prior is for {self._size} column(s).")

    def _data(self, records: Array) -> tuple[Any, Any]:
        weight = records[..., WEIGHT]
        mean = np.where(_lift(weight, 1) > 0, records[..., MEAN : MEAN + self._size], np.nan)
        return (mean, records[..., square_positions(self._size)] * _lift(weight, 2), weight), weight

    def _updated(self, records: Array) -> tuple[Any, Any]:
        ((centre, scatter, freedom), kappa), ((_, more, _), weight) = self.prior(), self._data(records)
        size, total = self._size, kappa + weight
        mean, share = records[..., MEAN : MEAN + size], _lift(weight / total, 1)
        gap = (mean - centre) + records[..., MEAN + size : MEAN + 2 * size]
        between = _lift(kappa * share * gap, 1) * gap[..., None, :]
        centre = np.where(share > 0.5, mean - _lift(kappa / total, 1) * gap, centre + share * gap)
        return (centre, scatter + more + between, freedom + weight), total

    def _log_base(self, records: Array) -> Any:
        return -records[..., WEIGHT] * self._size * _LOG_2PI / 2

    def _pooled(self, records: Array) -> tuple[Array, Array, Array]:
        """Starting points for `fit_prior`: the mean of the keys' means, and the variances between and within keys."""
        (means, scatters, weights), _ = self._data(records)
        between, within = means.var(axis=0), np.diagonal(scatters.sum(axis=0)) / max(weights.sum() - len(weights), 1)
        if not (between + within).all():
            raise ValueError("fit_prior needs data that varies.")
        return means.mean(axis=0), between + within / weights.mean(), np.where(within > 0, within, between)


class NormalNormal(_Normal):
    """The mean of normal observations whose `noise_variance` is known. The prior is Normal(mean, variance)."""

    def __init__(self, mean: float = 0.0, variance: float = 1.0, noise_variance: float = 1.0, **options: Any) -> None:
        super().__init__(mean=_finite(mean, 0), **positive(variance=variance, noise_variance=noise_variance), **options)

    def prior(self) -> tuple[Any, float]:
        parameters = self.parameters
        return (parameters["mean"], 0.0, 0.0), parameters["noise_variance"] / parameters["variance"]

    def log_normaliser(self, tau: Any, nu: Any) -> Any:
        noise = self.parameters["noise_variance"]
        return -(np.log(nu) + tau[1][..., 0, 0] / noise + tau[2] * np.log(noise)) / 2

    def distribution(self, tau: Any, nu: Any) -> Any:
        from scipy import stats

        return stats.norm(self._mean(tau, nu), np.sqrt(self._var(tau, nu)))

    def predictive_distribution(self, tau: Any, nu: Any) -> Any:  # type: ignore[override]
        return self.distribution(tau, nu / (nu + 1))

    def _mean(self, tau: Any, nu: Any) -> Any:
        return tau[0][..., 0][()]

    mode_of = mle_of = _mean

    def _var(self, tau: Any, nu: Any) -> Any:
        return self.parameters["noise_variance"] / nu

    def _draw(self, tau: Any, nu: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return self._mean(tau, nu) + np.sqrt(self._var(tau, nu)) * rng.standard_normal(shape)

    def _log_hyperprior(self, records: Array, shares: Array) -> float:
        return against_strength(self.prior()[1] + records[:, WEIGHT], shares)

    def _fitted_prior(self, records: Array) -> dict[str, Any]:
        (centre,), (between,), _ = self._pooled(records)
        between += self.parameters["noise_variance"] / records[:, WEIGHT].mean()

        def parameters_at(z: Array) -> dict[str, Any]:
            return {**self.parameters, "mean": centre + z[0] * between**0.5, "variance": between * np.exp(z[1])}

        return maximise_evidence(self, records, parameters_at, 2)


class NormalInverseWishart(_Normal):
    """The mean and covariance of normal vectors. Queries give a pair, (mean, covariance).

    The prior is covariance ~ InverseWishart(dof, scale), and mean ~ Normal(mean, covariance / kappa).
    `interval` is for the mean and the variances, and `prob_best` compares each entry of the mean.
    """

    def __init__(self, mean: Any, kappa: float, dof: float, scale: Any, **options: Any) -> None:
        mean = _finite(mean, 1)
        scale = np.array(scale, float) if np.ndim(scale) == 2 else np.diag(np.ones(len(mean)) * scale)
        if positive(dof=dof)["dof"] <= len(mean) - 1:
            raise ValueError(f"dof must be above {len(mean) - 1}, one less than the dimension, not {dof!r}.")
        sound = scale.shape == (len(mean),) * 2 and np.isfinite(scale).all() and (np.diagonal(scale) > 0).all()
        unit = scale / np.sqrt(np.outer(np.diagonal(scale), np.diagonal(scale))) if sound else scale
        if not (sound and np.allclose(unit, unit.T) and np.linalg.eigvalsh(unit)[0] > 0):
            raise ValueError(f"scale must be a symmetric, positive definite matrix of size {len(mean)}.")
        super().__init__(mean=mean, **positive(kappa=kappa, dof=dof), scale=scale, **options)

    def prior(self) -> tuple[Any, float]:
        parameters = self.parameters
        return (parameters["mean"], parameters["scale"], parameters["dof"]), parameters["kappa"]

    def _pair(self, mean: Any, covariance: Any) -> Any:
        return MeanAndCovariance(mean, covariance)

    def log_normaliser(self, tau: Any, nu: Any) -> Any:
        _, scatter, freedom = tau
        return (
            multigammaln(freedom / 2, self._size)
            - (freedom * np.linalg.slogdet(scatter / 2)[1] + self._size * np.log(nu)) / 2
        )

    def _student(self, tau: Any, nu: Any) -> Any:
        from scipy import stats

        if np.ndim(nu):  # scipy's multivariate distributions take one model, so many keys give a list
            return [self._student(each, kappa) for *each, kappa in zip(*tau, nu, strict=True)]
        freedom = tau[2] - self._size + 1
        # scipy takes a shape whose columns differ much in scale to be singular, so it is given the factor instead.
        student, shape = stats.multivariate_t(tau[0], np.eye(self._size), freedom), tau[1] / (nu * freedom)
        root = np.linalg.cholesky(shape)
        log_determinant, whitener = 2 * np.log(np.diagonal(root)).sum(), np.linalg.inv(root).T
        student.shape = shape
        student.shape_info = SimpleNamespace(U=whitener, log_pdet=log_determinant, rank=self._size, _M=shape)
        return student

    def distribution(self, tau: Any, nu: Any) -> Any:
        """The two marginals, as scipy has no joint."""
        from scipy import stats

        spreads = (
            [stats.invwishart(*each) for each in zip(tau[2], tau[1], strict=True)]
            if np.ndim(nu)
            else stats.invwishart(float(tau[2]), tau[1])
        )
        return MeanAndCovariance(self._student(tau, nu), spreads)

    def predictive_distribution(self, tau: Any, nu: Any) -> Any:  # type: ignore[override]
        return self._student(tau, nu / (nu + 1))

    def mode_of(self, tau: Any, nu: Any) -> Any:
        return self._pair(tau[0], tau[1] / _lift(tau[2] + self._size + 2, 2))

    def mle_of(self, tau: Any, nu: Any) -> Any:
        return self._pair(tau[0], tau[1] / _lift(nu, 2))

    def _mean(self, tau: Any, nu: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._pair(tau[0], tau[1] / _lift(np.maximum(tau[2] - self._size - 1, 0), 2))

    def _var(self, tau: Any, nu: Any) -> Any:
        scatter, spare = tau[1], _lift(tau[2] - self._size, 2)
        diagonal = np.diagonal(scatter, axis1=-2, axis2=-1)
        with np.errstate(divide="ignore", invalid="ignore"):
            of_mean = diagonal / _lift(nu * np.maximum(tau[2] - self._size - 1, 0), 1)
            products = (spare + 1) * scatter**2 + (spare - 1) * _lift(diagonal, 1) * diagonal[..., None, :]
            return self._pair(of_mean, np.where(spare > 3, products / (spare * (spare - 1) ** 2 * (spare - 3)), np.inf))

    def _draw(self, tau: Any, nu: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        """By Bartlett's decomposition."""
        size = self._size
        squares = rng.chisquare(_lift(tau[2], 1) - np.arange(size), (*shape, size))
        diagonal = _lift(np.sqrt(np.maximum(squares, _LEAST_DRAW)), 1) * np.eye(size)
        bartlett = np.tril(rng.standard_normal((*shape, size, size)), -1) + diagonal
        root = np.linalg.cholesky(tau[1]) @ (np.linalg.inv(bartlett).swapaxes(-1, -2) if size > 1 else 1 / bartlett)
        noise = (root @ rng.standard_normal((*shape, size, 1)))[..., 0]
        return self._pair(tau[0] + noise / np.sqrt(_lift(nu, 1)), root @ root.swapaxes(-1, -2))

    def _margins(self, tau: Any, nu: Any) -> tuple[Array, Array, Array, Array]:
        """Each mean is t(freedom, centre, scale), and each variance is inverse-gamma(freedom / 2, diagonal / 2)."""
        freedom, diagonal = _lift(tau[2] - self._size + 1, 1), np.diagonal(tau[1], axis1=-2, axis2=-1)
        return freedom, tau[0], np.sqrt(diagonal / (freedom * _lift(nu, 1))), diagonal

    def _marginal(self, tau: Any, nu: Any) -> Any:
        from scipy import stats

        return stats.t(*self._margins(tau, nu)[:3])

    def _interval(self, tau: Any, nu: Any, level: float) -> Any:
        from scipy import stats

        freedom, _, _, diagonal = self._margins(tau, nu)
        ends = zip(
            self._marginal(tau, nu).interval(level),
            stats.invgamma.interval(level, freedom / 2, scale=diagonal / 2),
            strict=True,
        )
        return tuple(MeanAndVariance(*end) for end in ends)

    def _from_wishart(self, mean: Array, kappa: float, dof: float, scale: Array) -> dict[str, Any]:
        return {"mean": mean, "kappa": kappa, "dof": dof, "scale": scale}

    def _log_hyperprior(self, records: Array, shares: Array) -> float:
        ((_, _, dof), kappa), rows, size = self.prior(), records[:, WEIGHT], self._size
        # With one row a key, the means could take up all the spread, and leave the noise no degrees of freedom.
        residual = shares @ (np.maximum(rows - 1, 0) + np.minimum(rows, 1) * kappa / (kappa + rows))
        of_means = against_strength(kappa + rows, shares, size) + (1 + size) * float(np.log(residual))
        return of_means + against_strength(dof - size + 1 + rows, shares) + against_spikes((dof - size + 1) / 2)

    def _fitted_prior(self, records: Array) -> dict[str, Any]:
        (centre, between, within), size = self._pooled(records), self._size
        lower = np.tril_indices(size, -1)

        def parameters_at(z: Array) -> dict[str, Any]:
            root, dof = np.diag(np.exp(z[2 : 2 + size] / 2)), size - 1 + 4 * np.exp(z[1])
            root[lower] = z[2 + 2 * size :] * np.diagonal(root)[lower[0]]
            root *= np.sqrt(within * dof)[:, None]
            mean = centre + z[2 + size : 2 + 2 * size] * np.sqrt(between)
            return self._from_wishart(mean, np.mean(within / between) * np.exp(z[0]), dof, root @ root.T)

        return maximise_evidence(self, records, parameters_at, 2 + 2 * size + len(lower[0]))


class NormalInverseGamma(NormalInverseWishart):
    """The mean and variance of normal observations. Queries give a pair, (mean, variance); `prob_best` compares means.

    The prior is variance ~ InverseGamma(shape, scale), and mean ~ Normal(mean, variance / kappa).
    """

    def __init__(
        self, mean: float = 0.0, kappa: float = 1.0, shape: float = 1.0, scale: float = 1.0, **options: Any
    ) -> None:
        ExponentialFamily.__init__(
            self, mean=_finite(mean, 0), **positive(kappa=kappa, shape=shape, scale=scale), **options
        )

    def prior(self) -> tuple[Any, float]:
        parameters = self.parameters
        return (parameters["mean"], 2 * parameters["scale"], 2 * parameters["shape"]), parameters["kappa"]

    def _from_wishart(self, mean: Array, kappa: float, dof: float, scale: Array) -> dict[str, Any]:
        return {"mean": mean[0], "kappa": kappa, "shape": dof / 2, "scale": scale[0, 0] / 2}

    def _pair(self, mean: Any, covariance: Any) -> Any:
        return MeanAndVariance(mean[..., 0][()], covariance[..., 0, 0][()])

    def _margins(self, tau: Any, nu: Any) -> Any:
        return tuple(part[..., 0][()] for part in super()._margins(tau, nu))

    def distribution(self, tau: Any, nu: Any) -> Any:
        from scipy import stats

        freedom, centre, _, diagonal = self._margins(tau, nu)
        return stats.normal_inverse_gamma(centre, nu, freedom / 2, diagonal / 2)

    def predictive_distribution(self, tau: Any, nu: Any) -> Any:  # type: ignore[override]
        return self._marginal(tau, nu / (nu + 1))
