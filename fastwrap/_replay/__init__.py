"""The parts of the replay buffers: their stores, n-step returns and saved state."""
