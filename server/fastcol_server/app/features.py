"""The features that the server has. Each stands after those that it builds on."""

from fastcol_server.core.auth.feature import AUTH
from fastcol_server.core.util.feature import Features
from fastcol_server.demo.feature import DEMO
from fastcol_server.features.alerts.feature import ALERTS
from fastcol_server.features.diagnosis.feature import DIAGNOSIS
from fastcol_server.features.fabric.feature import FABRIC
from fastcol_server.features.jobs.feature import JOBS
from fastcol_server.features.prometheus.feature import PROMETHEUS
from fastcol_server.features.runs.feature import RUNS

FEATURES = Features((AUTH, JOBS, FABRIC, RUNS, PROMETHEUS, DIAGNOSIS, ALERTS, DEMO))
