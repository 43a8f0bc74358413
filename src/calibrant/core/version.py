"""The version, kept here so that start-up reads no package metadata."""

__version__ = "0.1.0"
