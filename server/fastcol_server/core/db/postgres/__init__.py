"""The catalog on PostgreSQL, for several servers. Only this package imports psycopg."""
