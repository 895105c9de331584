"""``evaluate``, for an env of any API."""
