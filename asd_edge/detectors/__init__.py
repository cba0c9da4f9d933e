"""One package for each detector, and the parts of an explanation that all share."""
