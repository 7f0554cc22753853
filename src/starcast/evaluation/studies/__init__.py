"""The papers' experiments. A `Study` lists its arms, `trials` runs them, and `runner` drives it."""
