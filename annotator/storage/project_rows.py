"""Delete a project's rows. They are found through foreign keys, so a new table needs no code here.

A row belongs to a project if a chain of non-nullable foreign keys leads from it to that project.
"""

from sqlalchemy import ColumnElement, ForeignKey, Table, delete, false, or_, select, update
from sqlalchemy.orm import Session

from annotator.storage.database import defer_foreign_keys
from annotator.storage.models import Base, Project


def _list_owner_keys(table: Table) -> list[ForeignKey]:
    return [
        key
        for key in table.foreign_keys
        if not key.parent.nullable and is_project_table(key.column.table)
    ]


def is_project_table(table: Table) -> bool:
    """Return whether every row of `table` belongs to a project."""
    return table is Project.__table__ or bool(_list_owner_keys(table))


def _references_project_row(key: ForeignKey, project_id: int) -> ColumnElement[bool]:
    project_filter = build_project_filter(key.column.table, project_id)
    return key.parent.in_(select(key.column).where(project_filter).correlate(None))


def build_project_filter(table: Table, project_id: int) -> ColumnElement[bool]:
    """Return the condition that a row of `table` belongs to the project `project_id`."""
    if table is Project.__table__:
        return table.c.id == project_id
    return or_(
        false(), *(_references_project_row(key, project_id) for key in _list_owner_keys(table))
    )


def delete_project_rows(session: Session, project_id: int) -> None:
    """Delete the project's rows, and set the references of all other rows to them to NULL."""
    connection = session.connection()
    defer_foreign_keys(connection)  # nullable keys form cycles
    tables = Base.metadata.sorted_tables
    for table in tables:
        for key in table.foreign_keys:
            if key.parent.nullable and is_project_table(key.column.table):
                is_retained = ~build_project_filter(table, project_id)
                statement = update(table).where(
                    _references_project_row(key, project_id), is_retained
                )
                connection.execute(statement.values({key.parent: None}))
    for table in filter(is_project_table, reversed(tables)):
        connection.execute(delete(table).where(build_project_filter(table, project_id)))
