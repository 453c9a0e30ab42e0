"""What the demo adds to a server whose data is simulated."""

from fastcol_server.core.util.feature import Feature

DEMO = Feature(__package__, routes=("api:add_routes",))
