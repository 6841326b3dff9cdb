"""Pictures of models, by matplotlib. Each function draws on `ax`, or else on a new figure, and returns the Axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError('fastprob.plot needs matplotlib: pip install "fastprob[plot]"') from error

from .estimates import coefficients, regularisation_path, rolling_coefficients
from .posteriors import model_probabilities, prior_and_posterior
from .predictions import calibration, predictive_band

__all__ = [
    "calibration",
    "coefficients",
    "model_probabilities",
    "predictive_band",
    "prior_and_posterior",
    "regularisation_path",
    "rolling_coefficients",
]
