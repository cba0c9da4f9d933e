"""Fitting references and thresholds to normal audio, without torch."""
