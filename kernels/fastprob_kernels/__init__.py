"""The Numba kernels behind fastprob: arrays in, arrays and status codes out. Not a public interface."""
