"""The causes of a `compact` model's anomaly score."""
