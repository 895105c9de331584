"""The adapters and public classes of each env API, and what works on any of them."""
