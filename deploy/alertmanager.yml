# Alertmanager's side of fastcol's alerts. Give the receivers your own integrations, or copy the
# routes and the inhibit rule into the file that you have.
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
    - matchers: [alertname="FastcolDown"]
      receiver: pager
    - matchers: [severity="critical"]
      receiver: pager

# FastcolDown is always there, and is held back for as long as the heartbeat is renewed.
inhibit_rules:
  - source_matchers: [alertname="FastcolHeartbeat"]
    target_matchers: [alertname="FastcolDown"]
    equal: [server, started]

receivers:
  - name: nobody
  - name: tickets
  - name: pager
