"""Types in memory: ids, interactions, queries, the catalogue and splits. They open no file."""
