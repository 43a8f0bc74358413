"""Priors on a population. ``prior.on(bins)`` gives one of three forms, which both simulate and score."""
