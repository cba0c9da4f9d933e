"""Scoring, benchmarking and freezing of an exported model. Nothing here imports torch."""
