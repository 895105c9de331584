"""The parts of the replay buffers: their stores, samples and saved state."""
