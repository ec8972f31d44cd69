import pytest
from sqlalchemy import select

from annotator.storage.bulk_update import update_rows
from annotator.storage.models import Proposal


@pytest.mark.both_databases
def test_update_rows_sets_each_rows_values(populated_home):
    query = select(Proposal.id, Proposal.rank, Proposal.acceptance_probability).order_by(
        Proposal.id
    )
    with populated_home.write() as session:
        first, second, *others = session.execute(query).all()
        rows = [
            {"proposal": second.id, "rank": 70, "acceptance_probability": 0.25},
            {"proposal": first.id, "rank": -0.5, "acceptance_probability": 1.0},
        ]
        update_rows(session, Proposal, rows, id_key="proposal")
        assert session.execute(query).all() == [(first.id, -0.5, 1), (second.id, 70, 0.25), *others]
