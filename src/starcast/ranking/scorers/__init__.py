"""The item scorers, each in a file of its own."""
