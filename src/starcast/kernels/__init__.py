"""Sparse products whose work follows the number of ratings.

With S the sparse rows × columns matrix that holds `values` at a batch's `Cells`:

    scatter(cells, values, weights)      S @ weights: a vector for each row
    gather(cells, values, hidden)        S.T @ hidden: a vector for each column
    dots(cells, hidden, weights)         hidden @ weights.T, at the cells only
    outer_sum(cells, of_rows, of_cols)   the row's term plus the column's, at each cell
    margins(cells, values)               the sums of S's rows, and of its columns
    follow(gradient, moments, step)      an Adam step
    descend(cells, values, hidden, ...)  an Adam step along `gather`, which is never stored

A cell holds a value for each of several channels, such as rating levels, and a column has a row of
weights for each. Values and terms are channels × cells, rows or columns. Weights are columns ×
channels × width. `scatter` sums over the channels, and the others keep them apart.

`cpu` has them in Numba, `portable` in PyTorch's sparse operations, and `dense` as readable twins.
They are each other's gradients: `autograd` joins them into the layers that networks use.
`cpu` also has the output layer and its squared error in one pass.
"""
