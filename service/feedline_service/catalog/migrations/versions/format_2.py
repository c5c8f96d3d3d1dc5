"""From format 1, which was SQLite's alone: add notes, and large specs in parts."""

import sqlalchemy as sa
from alembic import op

revision, down_revision = "2", None


def upgrade() -> None:
    op.create_table(
        "notes",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("environment", sa.Text, nullable=False),
        sa.Column("outline", sa.LargeBinary),
    )
    op.execute("INSERT INTO notes (id, environment) SELECT id, '{}' FROM pipelines")
    op.create_table(
        "spec_parts",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.execute("PRAGMA user_version = 2")  # where a release of format 1 looks
