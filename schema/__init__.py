"""What a warehouse holds, and how it lies on disk."""
