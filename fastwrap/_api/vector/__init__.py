"""Gymnasium VectorEnv adapters. ``fastwrap.vector`` exports them."""
