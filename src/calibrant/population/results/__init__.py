"""What can be asked of a population fit. ``PopulationFit`` offers each of these as a method."""
