"""The model's data classes, and reading, validating and writing its file."""
