"""Checks of a population model against the data, which calibration cannot give."""
