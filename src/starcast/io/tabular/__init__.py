"""The table reader: archive → file format → raw table → columns by role → validated values."""
