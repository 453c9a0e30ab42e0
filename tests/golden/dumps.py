"""PostgreSQL and ClickHouse to files and back, by their own means and none of fastcol's."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from fastcol_server.core.folder.databases import Databases


def dump(databases, postgres, house):
    text = postgres.client("pg_dump", databases.postgres, "--no-owner", "--no-privileges")
    # Other versions know other timeouts, and comments name their builds.
    text = re.sub(r"(?m)^(SET \w+_timeout = .*|--.*|\\(un)?restrict .*)\n", "", text)
    Path("postgres.sql").write_text(text)
    Path("clickhouse").mkdir()
    name = urlsplit(databases.clickhouse).path[1:]
    for table in house.sql(f"SHOW TABLES FROM {name}").split():
        create = house.sql(f"SHOW CREATE TABLE {name}.{table} FORMAT TSVRaw")
        # The other settings come and go with ClickHouse's versions.
        create = re.sub(r"(SETTINGS index_granularity = \d+).*", r"\1", create)
        Path(f"clickhouse/{table}.sql").write_text(create.replace(f"{name}.", "DATABASE.", 1))
        rows = house.run(f"SELECT * FROM {name}.{table} FORMAT RowBinary")
        Path(f"clickhouse/{table}.rows").write_bytes(rows)


def load(postgres, house):
    databases = Databases(house.fresh_url(), postgres.url())
    postgres.client("psql", databases.postgres, "-X", "-v", "ON_ERROR_STOP=1", "-f", "postgres.sql")
    name = urlsplit(databases.clickhouse).path[1:]
    house.sql(f"CREATE DATABASE {name}")
    for path in Path("clickhouse").glob("*.sql"):
        house.sql(path.read_text().replace("DATABASE.", f"{name}.", 1))
        rows = path.with_suffix(".rows").read_bytes()
        house.run(f"INSERT INTO {name}.{path.stem} FORMAT RowBinary", rows)
    return databases


def has_rows(dump, table):
    return bool(re.search(rf"(?m)^COPY \w+\.{table} .*\n(?!\\\.)", dump))
