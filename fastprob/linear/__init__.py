"""Models with Gaussian noise, which are solves on one mergeable statistic."""
