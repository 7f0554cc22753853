"""Starcast learns from ratings, predicts the missing ones and recommends what to try next."""

import os

import lazy_loader

from starcast import resources  # noqa: F401  (it must be there before any fork)

# PyTorch then takes large tensors in huge pages, as NumPy does. Page faults cost a fifth otherwise.
if os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# The names in `__init__.pyi` load on first use, so that `--help` waits for no heavy library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("Regressor")  # `import *` must work without its extra
