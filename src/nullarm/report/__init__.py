"""The verdict and its renderings."""
