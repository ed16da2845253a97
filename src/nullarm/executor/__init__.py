"""A model that learns single moves, and composes them with the source text gone.

Each name is imported on first use. Making, writing and reading boards needs no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
