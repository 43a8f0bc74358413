"""Samplers and approximations for any log density."""
