"""Single-env adapters. ``fastwrap.wrappers`` exports them."""
