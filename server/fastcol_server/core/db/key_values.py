"""Small state that follows the lead from server to server, such as a poller's position."""

from fastcol_server.core.db.database import Database, replacing

MIGRATIONS = ["CREATE TABLE notes (name TEXT PRIMARY KEY, text TEXT NOT NULL) WITHOUT ROWID"]


class KeyValueStore:
    def __init__(self, database: Database) -> None:
        database.migrate("notes", MIGRATIONS)
        self._database = database

    def get(self, name: str) -> str | None:
        text: str | None = self._database.value("SELECT text FROM notes WHERE name = ?", name)
        return text

    def set(self, name: str, text: str) -> None:
        """It commits by itself."""
        with self._database.transaction():
            self._database.execute(replacing("notes", "name", "text"), name, text)

    def starting(self, prefix: str) -> dict[str, str]:
        select = "SELECT name, text FROM notes WHERE instr(name, ?) = 1 ORDER BY name"
        return dict(self._database.execute(select, prefix))

    def delete(self, name: str) -> None:
        with self._database.transaction():
            self._database.execute("DELETE FROM notes WHERE name = ?", name)
