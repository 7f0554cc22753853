"""Least squares for each row of a sparse matrix, as alternating and Gibbs updates need."""
