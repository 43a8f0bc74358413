"""Is this posterior right? Diagnostics, calibration and exact fits for Bayesian analyses."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
