"""Copies an embedded store's series to ClickHouse. docs/migrate.md explains it."""
