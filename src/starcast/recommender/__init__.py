"""The pipeline that users hold: their ids in, a table out."""
