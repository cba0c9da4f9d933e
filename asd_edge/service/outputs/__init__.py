"""Destinations of reports. No output may block live scoring, or have an unbounded backlog."""
