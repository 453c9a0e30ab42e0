"""The last time at which the scheduler named each host, in a job or an outage."""

from collections.abc import Iterable

from fastcol_server.core.db.tables import Tables

MIGRATIONS = [
    """
    CREATE TABLE listed_hosts (host $TEXT PRIMARY KEY, until $INT NOT NULL) $CLUSTERED;
    INSERT INTO listed_hosts SELECT host, max(until) FROM (
        SELECT host, seen AS until FROM job_hosts CROSS JOIN jobs
        WHERE job = number AND scheduled != 0 AND start IS NOT NULL
        UNION ALL SELECT host, "end" FROM outages) AS named GROUP BY host
    """
]


class ListedHosts(Tables, name="listed_hosts", steps=MIGRATIONS):
    def _setup(self) -> None:
        self._noted: dict[str, int] = {}

    def note(self, hosts: Iterable[str], until: int) -> None:
        for host in hosts:
            self._noted[host] = max(until, self._noted.get(host, until))

    def flush(self) -> None:
        noted, self._noted = self._noted, {}
        if noted:
            self._run_many(
                "INSERT INTO listed_hosts VALUES (?, ?) ON CONFLICT (host) DO UPDATE "
                "SET until = excluded.until WHERE listed_hosts.until < excluded.until",
                list(noted.items()),
            )

    def until(self) -> dict[str, int]:
        return dict(self._run("SELECT host, until FROM listed_hosts"))
