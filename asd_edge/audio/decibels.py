"""Conversion of log power to decibels."""

import math

DB_PER_LOG = 10 / math.log(10)
