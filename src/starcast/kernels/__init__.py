"""The inner loops of training, in Numba for the CPU and in PyTorch for other devices."""
