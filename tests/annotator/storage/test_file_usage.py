from annotator.storage.file_usage import HASH_COLUMNS
from annotator.storage.models import Base


def test_hash_columns_include_every_column_that_references_file():
    token_columns = {"users.invitation_sha256", "sign_ins.token_sha256", "api_tokens.token_sha256"}
    external_columns = {"inherited_hashes.sha256", "releases.manifest_sha256"}  # of files elsewhere
    expected = {
        str(column)
        for table in Base.metadata.tables.values()
        for column in table.columns
        if column.name.endswith("sha256")
    }
    assert {
        f"{column.table.name}.{column.name}" for column in HASH_COLUMNS
    } == expected - token_columns - external_columns
