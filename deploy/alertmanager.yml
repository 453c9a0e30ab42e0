# Alertmanager's side of fastcol's alerts. Give the receivers your own integrations, or copy the
# routes into the file that you have.
route:
  receiver: tickets
  group_by: [alertname, server, incident]
  group_wait: 30s
  group_interval: 1m
  repeat_interval: 12h
  routes:
    - matchers: [simulated="true"]
      receiver: nobody
    # It always fires. A dead man's switch that gets it would notice a dead Alertmanager too.
    - matchers: [alertname="FastcolHeartbeat"]
      receiver: nobody
    # With --page-when-down, each round raises one and ends the one before. Only the last of a
    # server that has stopped outlives this wait.
    - matchers: [alertname="FastcolDown"]
      receiver: pager
      group_by: [alertname, server, beat]
      group_wait: 2m
    - matchers: [severity="critical"]
      receiver: pager

receivers:
  - name: nobody
  - name: tickets
  - name: pager
