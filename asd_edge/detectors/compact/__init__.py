"""The default detector. Only `graph` and `recipe` import torch."""
