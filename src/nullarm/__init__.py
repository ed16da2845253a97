"""Fine-tuning experiments that check themselves.

Each name in `__init__.pyi` is imported on first use, so `import nullarm` costs a script next to nothing.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
