"""Alembic runs this inside the transaction of `Database.migrate`."""

from alembic import context

from feedline_service.catalog import tables

context.configure(context.config.attributes["connection"], version_table=tables.formats.name)
context.run_migrations()
