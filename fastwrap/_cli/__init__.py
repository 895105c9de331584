"""The ``fastwrap`` command."""
