"""Gymnasium VectorEnv shells. ``fastwrap.vector`` exports them."""
