"""Directory layouts, labels, downloads and synthetic machines."""
