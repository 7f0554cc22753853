"""The table reader: archive → format → grid of cells → table of typed columns."""
