"""Check, back up and restore a home, and move its database to PostgreSQL."""

from annotator.projects.maintenance.backup import BackupReport, back_up, restore
from annotator.projects.maintenance.integrity import CheckReport, check_home
from annotator.projects.maintenance.postgres_migration import move_to_postgres

__all__ = ["BackupReport", "CheckReport", "back_up", "check_home", "move_to_postgres", "restore"]
