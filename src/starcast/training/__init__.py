"""The training loops, and what models need to run under them."""
