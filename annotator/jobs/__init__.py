"""Long-running work with progress, cancellation and recovery after a kill."""
