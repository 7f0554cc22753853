"""Sparse products whose work follows the number of ratings.

With S the sparse rows × columns matrix that holds `values` at a batch's `Cells`:

    scatter(cells, values, weights)   S @ weights                       rows × width
    gather(cells, values, hidden)     S.T @ hidden                      columns × width
    dots(cells, hidden, weights)      hidden @ weights.T at the cells   one value per cell

`cpu` has them in Numba, `portable` in PyTorch's sparse operations, and `dense` as readable twins.
Each is another's gradient: `autograd` joins them into the layers that networks use.
"""
