"""The sparse layers of the networks, whose work follows the number of ratings.

With S the sparse rows × columns matrix that holds `values` at a batch's `NonZeros`:

    spmm(nonzeros, values, weights)             S @ weights: a vector for each row
    spmm_transposed(nonzeros, values, hidden)   S.T @ hidden: a vector for each column
    sddmm(nonzeros, hidden, weights)            hidden @ weights.T, at the non-zeros only
    outer_sum(nonzeros, row_bias, column_bias)  the row's bias plus the column's, likewise
    row_and_column_sums(nonzeros, values)       the sums of S's rows, and of its columns
    adam_step(gradient, state, step)            an Adam step
    fused_adam_step(nonzeros, values, ...)      the same along `spmm_transposed`, never stored

A non-zero has a value in each of several channels, such as rating levels. Values and biases are
channels × non-zeros, rows or columns. Weights are columns × channels × width. `spmm` sums over the
channels, and the others keep them apart.

Two backends have these operations: `cpu` in Numba, and `pytorch` for any device. They are each
other's gradients, and `autograd` joins them into layers.
"""
