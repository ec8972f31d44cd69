"""Update many rows, each with its own values, in one call."""

from collections.abc import Mapping, Sequence

from sqlalchemy import ARRAY, bindparam, cast, func
from sqlalchemy.orm import Session

from annotator.storage.database import is_sqlite
from annotator.storage.models import Base


def update_rows(
    session: Session, model: type[Base], rows: Sequence[Mapping[str, float]], id_key: str
) -> None:
    """Update numeric columns of `model`, without refreshing loaded objects or running hooks.

    All `rows` have the same keys: `id_key` for the row's id, and the columns to set.
    """
    if not rows:
        return
    table = Base.metadata.tables[model.__tablename__]
    connection = session.connection()
    if is_sqlite(connection):
        connection.execute(table.update().where(table.c.id == bindparam(id_key)), list(rows))
        return
    # On PostgreSQL, `executemany` would run one statement for each row.
    columns = {key: table.c.id if key == id_key else table.c[key] for key in rows[0]}
    arrays = [
        cast([column.type.python_type(row[key]) for row in rows], ARRAY(column.type))
        for key, column in columns.items()
    ]
    source = func.unnest(*arrays).table_valued(*columns).render_derived()
    values = {key: source.c[key] for key in columns if key != id_key}
    connection.execute(table.update().where(table.c.id == source.c[id_key]).values(values))
