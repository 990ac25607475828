"""Which schema of a PostgreSQL database holds our tables. Every agent must come to the same answer."""

from dataclasses import dataclass

import sqlalchemy as sa

from robust_agent.core.errors import StoreError
from robust_agent.store.schema import VERSION_TABLE, names

OWN = "robust_agent"
_CHOOSING = "add ?options=-csearch_path=SCHEMA to the URL"
_SURVEY = sa.text("""
    SELECT current_schemas(false)::text[],
        (SELECT source = 'client' FROM pg_settings WHERE name = 'search_path'),
        array(SELECT nspname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
              WHERE relname = :version ORDER BY 1),
        array(SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
              WHERE relname = ANY(:names) AND nspname = current_schema() ORDER BY 1),
        coalesce(has_schema_privilege(to_regnamespace(:own), 'CREATE'),
                 has_database_privilege(current_database(), 'CREATE')),
        to_regnamespace(:own) IS NOT NULL,
        coalesce(has_schema_privilege(quote_ident(current_schema())::regnamespace, 'CREATE'), false),
        quote_ident(current_user)
""")


@dataclass(frozen=True)
class Survey:
    path: list[str]
    path_is_in_url: bool
    homes: list[str]
    """The schemas that hold a set of our tables."""
    taken: list[str]
    """Those of our names that are in use in the first schema of the path."""
    may_use_own: bool
    has_own: bool
    may_use_path: bool
    role: str

    @classmethod
    def of(cls, connection: sa.Connection) -> "Survey":
        values = {"version": VERSION_TABLE, "names": names(), "own": OWN}
        return cls(*connection.execute(_SURVEY, values).one())

    def schema(self) -> str:
        """Where the tables are, or else where they belong."""
        if on_path := [schema for schema in self.path if schema in self.homes]:
            return on_path[0]
        if self.path_is_in_url and not self.path:
            raise StoreError("the search_path of the database's URL names no schema that this role can use")
        if self.path_is_in_url and self.path[0] != "public" and not self.taken:
            return self.path[0]
        if OWN in self.homes:
            return OWN
        if len(self.homes) > 1:
            raise StoreError(
                f"the schemas {', '.join(self.homes)} all hold robust-agent's tables; {_CHOOSING}"
            )
        if self.homes:
            return self.homes[0]
        if self.may_use_own:
            return OWN
        if self.may_use_path and not self.taken:
            return self.path[0]
        clash = f", and {self.path[0]} has its own {', '.join(self.taken)}" if self.taken else ""
        cure = f"GRANT ALL ON SCHEMA {OWN} TO" if self.has_own else f"CREATE SCHEMA {OWN} AUTHORIZATION"
        raise StoreError(
            f"the role {self.role} has no permission to create its tables in the database{clash}. "
            f"Nothing was changed. Have the database's owner run: {cure} {self.role}"
        )
