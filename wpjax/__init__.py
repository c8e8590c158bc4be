"""Would this classifier say the same on another image of the same scene?

Each name loads its module on first use, so that importing wpjax does not import JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
