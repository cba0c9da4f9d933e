"""Learning in place: fitting a machine from the source that it will be scored on."""
