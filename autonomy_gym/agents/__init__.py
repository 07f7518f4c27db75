"""Algorithms that learn, and loading saved models."""

import lazy_loader

# The exports are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
