"""The catalog's database: SQLite for one server, PostgreSQL for several."""
