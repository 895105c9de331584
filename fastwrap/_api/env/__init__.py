"""Single-env shells. ``fastwrap.wrappers`` exports them."""
