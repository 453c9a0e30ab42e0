"""The store for sites with several servers. docs/clickhouse.md explains it."""
