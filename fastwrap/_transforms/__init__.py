"""What each wrapper computes, for a batch, knowing no env API."""
