"""The multivariate Gaussian, and probabilistic PCA."""
