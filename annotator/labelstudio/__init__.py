"""Synchronise proposals and verdicts with a Label Studio server."""

from annotator.labelstudio.options import SyncOptions, SyncReport
from annotator.labelstudio.sync import sync_label_studio

__all__ = ["SyncOptions", "SyncReport", "sync_label_studio"]
