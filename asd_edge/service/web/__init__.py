"""The web page on which operators view, play and handle alarms.

A separate low-priority process serves it, so that no client can delay the scoring.
That process reads the history and stores commands in it. `state_publisher` sends it the live state.
"""
