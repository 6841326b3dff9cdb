import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.special import expit

ROOT = Path(__file__).parent.parent


def regression(rng, rows, features):
    """Correlated columns of unlike scales and centres, and a noisy response."""
    X = rng.normal(size=(rows, features)) + 0.5 * rng.normal(size=(rows, 1))
    y = X @ rng.normal(size=features) / np.sqrt(features) + rng.normal(size=rows)
    return X * rng.uniform(0.5, 4, features) + rng.uniform(-3, 3, features), y


def classification(rng, rows, features):
    X, score = regression(rng, rows, features)
    return X, (rng.random(rows) < expit(0.7 * score - 0.3)).astype(float)


def terms(model):
    """Slopes then intercept, as the NumPy twins give them."""
    stacked = np.concatenate([model.coef_, np.asarray(model.intercept_)[..., None]], axis=-1)
    return stacked if hasattr(model, "keys_") else np.squeeze(stacked)


def errors(model):
    return np.append(model.coef_se_, model.intercept_se_)


def python(*arguments, env=None, cwd=ROOT):
    """Run a new interpreter, and return what it printed."""
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=env, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
