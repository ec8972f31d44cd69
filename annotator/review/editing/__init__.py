"""Mask editing on the review page: gestures, drafts, and the SAM worker process."""
