"""The alarm state of all machines, and the events that its changes cause."""
