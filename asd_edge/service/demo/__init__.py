"""A gateway that watches synthetic machines, for `demo --live`."""
