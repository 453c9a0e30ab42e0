"""Small state that follows the lead from server to server, such as a poller's position."""

from fastcol_server.core.db.sql import replacing
from fastcol_server.core.db.tables import Tables

MIGRATIONS = ["CREATE TABLE notes (name $TEXT PRIMARY KEY, text $TEXT NOT NULL) $CLUSTERED"]


class KeyValueStore(Tables, name="notes", steps=MIGRATIONS):
    def get(self, name: str) -> str | None:
        text: str | None = self._value("SELECT text FROM notes WHERE name = ?", name)
        return text

    def set(self, name: str, text: str) -> None:
        """It commits by itself."""
        self._database.commit(replacing("notes", "name", "text"), name, text)

    def starting(self, prefix: str) -> dict[str, str]:
        select = "SELECT name, text FROM notes WHERE instr(name, ?) = 1 ORDER BY name"
        return dict(self._run(select, prefix))

    def delete(self, name: str) -> None:
        self._database.commit("DELETE FROM notes WHERE name = ?", name)
