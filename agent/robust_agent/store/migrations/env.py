"""Alembic's entry point. The caller holds the migration lock and the transaction."""

from alembic import context

from robust_agent.store.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
