"""The database's tables, in SQL that SQLite and PostgreSQL both understand."""

import secrets

VERSION = 2

FIRST = (
    # `revision` is that of the user's last change. `erased` is when they were last deleted whole.
    'CREATE TABLE users ("user" TEXT PRIMARY KEY, revision BIGINT NOT NULL,'
    " erased DOUBLE PRECISION)",
    # `deleted` is when the pair was last deleted. It has a rating only if rated again since.
    'CREATE TABLE ratings ("user" TEXT, item TEXT, rating DOUBLE PRECISION,'
    ' timestamp DOUBLE PRECISION, deleted DOUBLE PRECISION, PRIMARY KEY ("user", item))'
    " WITHOUT ROWID",
    'CREATE TABLE events ("user" TEXT NOT NULL, item TEXT NOT NULL, weight DOUBLE PRECISION,'
    " timestamp DOUBLE PRECISION NOT NULL)",
    'CREATE INDEX events_by_user ON events ("user")',
)
SECOND = (
    # One row. Each write takes the next revision, so that an update can read only what is new.
    "CREATE TABLE state (id BIGINT NOT NULL, version BIGINT NOT NULL, revision BIGINT NOT NULL,"
    " items_revision BIGINT NOT NULL)",
    "ALTER TABLE ratings ADD COLUMN revision BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE events ADD COLUMN revision BIGINT NOT NULL DEFAULT 0",
    "ALTER TABLE events ADD COLUMN type TEXT",
    # `cells` is a JSON object of all the columns that have been put.
    "CREATE TABLE items (item TEXT PRIMARY KEY, cells TEXT NOT NULL, revision BIGINT NOT NULL)",
    *(
        f"CREATE INDEX {table}_by_revision ON {table} (revision)"
        for table in ("users", "ratings", "events", "items")
    ),
    "CREATE INDEX deleted_ratings ON ratings (revision) WHERE deleted IS NOT NULL",
    # The timestamps that a served model had in the future; see `Interactions`.
    "CREATE TABLE future_times (timestamp DOUBLE PRECISION PRIMARY KEY) WITHOUT ROWID",
    # The columns of `ListKey`, and then its counts.
    "CREATE TABLE list_counts (day BIGINT, model BIGINT, share BIGINT, is_control BIGINT,"
    " bucket BIGINT, lists BIGINT NOT NULL, responses BIGINT NOT NULL,"
    " PRIMARY KEY (day, model, share, is_control, bucket)) WITHOUT ROWID",
    # The lists that have had a response, so that a second one does not count.
    "CREATE TABLE responses (day BIGINT, list TEXT, PRIMARY KEY (day, list)) WITHOUT ROWID",
)


def upgrade(version: int) -> list[str]:
    """The statements that make a current database from one of this version, or from none at 0."""
    if version >= VERSION:
        return []
    state = (
        f"INSERT INTO state SELECT {secrets.randbits(62)}, {VERSION}, coalesce(max(revision), 0), 0"
        " FROM users"
    )
    return [*(FIRST if version == 0 else ()), *SECOND, state]
