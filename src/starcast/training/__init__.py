"""The one training loop, and what networks need to run under it."""
