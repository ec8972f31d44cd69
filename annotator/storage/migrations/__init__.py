"""Database migrations. Each Alembic revision is named by the format version that it creates."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from annotator.utils.errors import UserError

FORMAT_VERSION = 2
SCRIPT_DIRECTORY = Path(__file__).parent
VERSION_TABLE = "alembic_version"


class NewerFormatError(UserError):
    """The home has `format_version`, which only a later release can open."""

    def __init__(self, format_version: int) -> None:
        super().__init__(
            f"This home has format {format_version}, which a newer annotator wrote. Upgrade "
            "annotator to open it."
        )
        self.format_version = format_version


def get_format_version(connection: Connection) -> int:
    """Return the format version, which is 0 for an empty database, or raise `NewerFormatError`."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return 0
    format_version = int(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")))
    if format_version > FORMAT_VERSION:
        raise NewerFormatError(format_version)
    return format_version


def migrate(connection: Connection, format_version: int) -> None:
    # Alembic is slow to import, and rarely needed.
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(SCRIPT_DIRECTORY).replace("%", "%%"))
    config.attributes["connection"] = connection
    command.upgrade(config, str(format_version))
