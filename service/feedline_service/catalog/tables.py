"""The catalog's tables in the current format. A change here needs a file in `migrations`."""

import json
from typing import Any

import sqlalchemy as sa

FORMAT = 2


class _Json(sa.TypeDecorator[Any]):
    """Kept as text, since PostgreSQL's own JSON types refuse NaN."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str:
        return json.dumps(value)

    def process_result_value(self, value: Any, dialect: sa.Dialect) -> Any:
        return json.loads(value)


metadata = sa.MetaData()

# Alembic's version table.
formats = sa.Table(
    "catalog_format", metadata, sa.Column("version_num", sa.String(32), primary_key=True)
)

pipelines = sa.Table(
    "pipelines",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.String, unique=True, nullable=False),
    sa.Column("description", _Json, nullable=False),
    sa.Column("pins", _Json, nullable=False),
    sa.Column("spec", sa.LargeBinary),  # null for a large one, which the database keeps its own way
)

# Apart from `pipelines`, as these are read often, and SQLite would first walk past the pins.
notes = sa.Table(
    "notes",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("environment", _Json, nullable=False),  # of the server that registered it
    sa.Column("outline", sa.LargeBinary),  # the analyzer's
)

spec_parts = sa.Table(
    "spec_parts",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("data", sa.LargeBinary, nullable=False),
)

# Every id that a name has pointed to, so that a checkpoint can keep an earlier one.
names = sa.Table(
    "names",
    metadata,
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("id", sa.String, primary_key=True, index=True),
    sa.Column("current", sa.Boolean, nullable=False),
)
