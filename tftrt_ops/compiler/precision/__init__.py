"""Finds the nodes that float16 gets wrong, and keeps them in float32."""
