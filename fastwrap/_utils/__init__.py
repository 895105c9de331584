"""What every package needs: spaces, keys, argument checks, errors and types."""
