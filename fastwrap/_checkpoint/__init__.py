"""What is saved: snapshots, run folders and statistics files."""
