"""The pooling kernels of Samsung ONE."""
