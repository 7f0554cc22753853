"""The papers' experiments. A `Study` lists configurations, which `reproduce` runs as trials."""
