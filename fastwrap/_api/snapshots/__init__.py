"""``snapshot``, ``restore``, and the check that they are exact for an env."""
