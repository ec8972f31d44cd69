"""Format 2: criteria versions, sign-ins, erasure notices, drafts and unreviewed labels."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

_NOTE = "A model's mask became this photo's label without review. Accept, repair or reject it."
_DISPLACED_NOTE = f"{_NOTE} It replaced an earlier label, which returns if you reject it."

# A cube's regions and a test photo take no such proposal, and a photo has at most one open.
_FLAG_UNREVIEWED_LABELS = """
INSERT INTO proposals
    (created_at, project_id, image_id, mask_id, rank, state, readers, missing, note, from_table)
SELECT :now, images.project_id, images.id, labels.mask_id, -0.5,
    CASE WHEN images.split IN ('pool', 'validation') AND NOT EXISTS (
        SELECT 1 FROM proposals WHERE image_id = images.id AND state = 'open'
    ) THEN 'open' ELSE 'replaced' END,
    projects.readers, projects.readers,
    CASE WHEN EXISTS (
        SELECT 1 FROM labels AS earlier
        WHERE earlier.image_id = images.id AND earlier.id < labels.id
    ) THEN :displaced_note ELSE :note END,
    TRUE
FROM images
JOIN projects ON projects.id = images.project_id
JOIN labels ON labels.id = images.label_id
JOIN masks ON masks.id = labels.mask_id
WHERE labels.verdict_id IS NULL AND masks.origin = 'model' AND projects.kind = 'photo'
ORDER BY images.id
"""
_COUNT_PENDING = """
UPDATE projects
SET pending = (SELECT count(*) FROM proposals WHERE project_id = projects.id AND state = 'open')
"""


def _create_foreign_key(table: str, column: str, target: str, nullable: bool = False) -> sa.Column:
    key = sa.ForeignKey(f"{target}.id", name=op.f(f"fk_{table}_{column}"), deferrable=True)
    return sa.Column(column, INTEGER, key, nullable=nullable)


def _create_table(table: str, *items: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("id", INTEGER, nullable=False),
        *items,
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f(f"pk_{table}")),
    )


def _allow_unnumbered_rounds() -> None:
    if op.get_bind().dialect.name != "sqlite":
        op.alter_column("rounds", "number", nullable=True)
        return
    # SQLite must rebuild the table. The rows are inserted under the table's own name, because
    # only that clears the deferred foreign key violations that dropping it causes.
    table = sa.Table("rounds", sa.MetaData(), autoload_with=op.get_bind())
    table.c.number.nullable = True
    op.execute("PRAGMA defer_foreign_keys = ON")
    op.execute("CREATE TABLE rounds_copy AS SELECT * FROM rounds")
    op.drop_table("rounds")
    op.execute(sa.schema.CreateTable(table))
    op.execute("INSERT INTO rounds SELECT * FROM rounds_copy")
    op.drop_table("rounds_copy")


def _add_class_versions() -> None:
    op.add_column(
        "projects", sa.Column("class_history", sa.JSON(), nullable=False, server_default="[]")
    )
    for table, column in [
        ("projects", "class_version"),
        ("masks", "class_version"),
        ("rounds", "class_version"),
        ("links", "class_revision"),
        ("remote_tasks", "class_revision"),
    ]:
        op.add_column(table, sa.Column(column, INTEGER, nullable=False, server_default="0"))
    op.add_column("images", sa.Column("partial_label_id", INTEGER))
    op.add_column("labels", sa.Column("source_id", INTEGER))


def upgrade() -> None:
    _allow_unnumbered_rounds()
    _add_class_versions()
    op.add_column(
        "rounds", sa.Column("is_complete", sa.Boolean(), nullable=False, server_default=sa.true())
    )
    op.add_column(
        "projects", sa.Column("criteria_history", sa.JSON(), nullable=False, server_default="[]")
    )
    op.add_column("rounds", sa.Column("onnx_sha256", sa.String()))
    op.create_table(
        "inherited_hashes",
        _create_foreign_key("inherited_hashes", "round_id", "rounds"),
        sa.Column("sha256", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("round_id", "sha256", name=op.f("pk_inherited_hashes")),
    )
    op.add_column("verdicts", sa.Column("criteria_version", INTEGER))
    op.add_column("images", sa.Column("cohort", sa.String()))
    op.add_column("readings", sa.Column("repair_steps", sa.JSON(none_as_null=True)))
    for table, column in [
        ("members", "disabled"),
        ("labels", "is_baseline"),
        ("proposals", "is_converted"),
        ("proposals", "is_second_look"),
        ("projects", "automatic_rounds"),
    ]:
        op.add_column(
            table, sa.Column(column, sa.Boolean(), nullable=False, server_default=sa.false())
        )
    _create_table(
        "sign_ins",
        _create_foreign_key("sign_ins", "user_id", "users"),
        sa.Column("token_sha256", sa.String(), nullable=False),
        sa.UniqueConstraint("token_sha256", name=op.f("uq_sign_ins_token_sha256")),
    )
    _create_table(
        "api_tokens",
        _create_foreign_key("api_tokens", "user_id", "users"),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("token_sha256", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime()),
        sa.UniqueConstraint("name", name=op.f("uq_api_tokens_name")),
        sa.UniqueConstraint("token_sha256", name=op.f("uq_api_tokens_token_sha256")),
    )
    _create_table(
        "deleted_projects",
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("pending_report", sa.JSON(none_as_null=True)),
    )
    _create_table(
        "releases",
        _create_foreign_key("releases", "project_id", "projects"),
        sa.Column("version", sa.String(), nullable=False),
        sa.Column("format", sa.String(), nullable=False),
        sa.Column("manifest_sha256", sa.String(), nullable=False),
        sa.Column("record", sa.JSON(none_as_null=True), nullable=False),
        sa.UniqueConstraint(
            "project_id", "version", "format", name=op.f("uq_releases_project_id_version_format")
        ),
    )
    _create_table(
        "erasure_notices",
        _create_foreign_key("erasure_notices", "image_id", "images"),
        _create_foreign_key("erasure_notices", "project_id", "projects", nullable=True),
        _create_foreign_key("erasure_notices", "user_id", "users"),
    )
    for table, column in [
        ("sign_ins", "user_id"),
        ("api_tokens", "user_id"),
        ("erasure_notices", "image_id"),
        # Without these, each row that an erasure deletes scans whole tables.
        ("labels", "mask_id"),
        ("proposals", "mask_id"),
        ("proposals", "agreed_mask_id"),
        ("proposals", "parent_id"),
        ("verdicts", "mask_id"),
        ("round_images", "mask_id"),
    ]:
        op.create_index(op.f(f"ix_{table}_{column}"), table, [column])

    op.execute("UPDATE labels SET is_baseline = TRUE WHERE id IN (SELECT label_id FROM images)")
    now = sa.bindparam("now", datetime.now(UTC).replace(tzinfo=None), sa.DateTime())
    op.execute(
        sa.text(_FLAG_UNREVIEWED_LABELS).bindparams(now, note=_NOTE, displaced_note=_DISPLACED_NOTE)
    )
    op.execute(_COUNT_PENDING)
