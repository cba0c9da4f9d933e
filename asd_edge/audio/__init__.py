"""Decode, resample and window audio. The output is mono float32."""
