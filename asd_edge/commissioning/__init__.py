"""Fitting a model to recordings without PyTorch: `check`, `learn` and online fitting."""
