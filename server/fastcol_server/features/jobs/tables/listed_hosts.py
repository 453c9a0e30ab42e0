"""The last time at which the scheduler named each host, in a job or an outage."""

from collections.abc import Iterable

from fastcol_server.core.db.database import Database

MIGRATIONS = [
    """
    CREATE TABLE listed_hosts (host TEXT PRIMARY KEY, until INT NOT NULL) WITHOUT ROWID;
    INSERT INTO listed_hosts SELECT host, max(until) FROM (
        SELECT host, seen AS until FROM job_hosts CROSS JOIN jobs ON job = number
        WHERE scheduled != 0 AND start IS NOT NULL
        UNION ALL SELECT host, end FROM outages) AS named GROUP BY host
    """
]


class ListedHosts:
    """`note` belongs inside a transaction, and `flush` before its end."""

    def __init__(self, database: Database) -> None:
        database.migrate("listed_hosts", MIGRATIONS)
        self._database = database
        self._noted: dict[str, int] = {}

    def note(self, hosts: Iterable[str], until: int) -> None:
        for host in hosts:
            self._noted[host] = max(until, self._noted.get(host, until))

    def flush(self) -> None:
        noted, self._noted = self._noted, {}
        if noted:
            self._database.execute_many(
                "INSERT INTO listed_hosts VALUES (?, ?) ON CONFLICT (host) DO UPDATE "
                "SET until = excluded.until WHERE listed_hosts.until < excluded.until",
                list(noted.items()),
            )

    def until(self) -> dict[str, int]:
        return dict(self._database.execute("SELECT host, until FROM listed_hosts"))
