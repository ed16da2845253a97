"""Many adapters trained fast, and whether the structure among them is real.

Each name is imported on first use, and only `train` and `Options` need torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
