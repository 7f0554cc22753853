"""Bytes in and out: tables, model files, the rating database and public data."""
