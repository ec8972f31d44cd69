"""Build a small home with every kind of row, and compare the contents of homes."""

from sqlalchemy import select

from annotator.storage.database_copy import reflect_tables
from tests.support import add_photos, judge_proposal, list_queue, make_square_masker, publish_masks


def populate_home(home, project):
    add_photos(home, project, [0], masks=True, patient="Ann Ito")
    add_photos(home, project, range(1, 13), size=(128, 96))
    publish_masks(home, project, make_square_masker(20))
    judge_proposal(home, project, list_queue(home, project)[0], "accept", by="Dr Ünal")
    return home


def dump_tables(home):
    with home.engine.connect() as connection:
        tables = reflect_tables(connection)
        return {
            name: sorted(map(repr, connection.execute(select(table))))
            for name, table in tables.items()
        }
