"""The HTTP application: access, the core's routes, the dashboard's files and OpenAPI."""
