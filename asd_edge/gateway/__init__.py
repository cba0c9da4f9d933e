"""The library for live sound: streams, alarms, trends and explanations. It starts no thread."""
