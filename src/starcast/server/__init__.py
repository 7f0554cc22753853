"""A model file as an HTTP service, with a page to try it."""
