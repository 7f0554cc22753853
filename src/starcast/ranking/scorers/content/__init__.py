"""The content scorer: `index.py` finds the items that read alike, and `model.py` scores by them."""
