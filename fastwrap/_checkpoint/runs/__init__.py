"""The parts of ``fastwrap.sb3.learn``."""
