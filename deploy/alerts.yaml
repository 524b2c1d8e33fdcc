# For the Prometheus Operator. The agents' own metrics are on each node's loopback; these rules need none of them.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: pilotlight, namespace: pilotlight-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: pilotlight}
  podMetricsEndpoints:
    - port: admin
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: pilotlight, namespace: pilotlight-system}
spec:
  groups:
    - name: pilotlight
      rules:
        - alert: PilotlightHasNoLeader
          expr: absent(pilotlight_leader == 1)
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "No controller leads, so no change rolls out."}
        - alert: PilotlightHasNoServer
          expr: absent(pilotlight_source_age_seconds)
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "No server runs, so no machine can be provisioned."}
        - alert: PilotlightSourceUnreadable
          expr: pilotlight_source_age_seconds > 300
          labels: {severity: warning}
          annotations: {summary: "A server cannot read its source, and hands out the last configs that it knew."}
        - alert: PilotlightPoolStale
          expr: max by (pool) (pilotlight_pool_stale) == 1
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "New machines of the pool {{ $labels.pool }} get an old config, or none."}
        - alert: PilotlightHostBroken
          expr: max(pilotlight_broken_hosts) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "A Host is broken, and its machine waits. `pilotlight hosts` says which."}
        - alert: PilotlightCertificateExpiring
          expr: pilotlight_certificate_expiry_timestamp_seconds - time() < 14 * 86400
          labels: {severity: critical}
          annotations: {summary: "A server's certificate or its CA ends within two weeks."}
        - alert: PilotlightPoolDegraded
          expr: pilotlight_pool_degraded == 1
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "The pool {{ $labels.pool }} does not render, or a node of it has failed. Its status says why."}
        - alert: PilotlightRevisionFailed
          expr: pilotlight_pool_revision_failed == 1
          labels: {severity: warning}
          annotations: {summary: "A revision has failed in the pool {{ $labels.pool }}, which does not run what its configs say."}
        - alert: PilotlightSlotHeld
          expr: time() - pilotlight_slot_taken_timestamp_seconds > 3600
          labels: {severity: warning}
          annotations: {summary: "A machine of the pool {{ $labels.pool }} has held its slot for an hour. `pilotlight hosts` says which."}
        - alert: PilotlightDrainStuck
          expr: pilotlight_pool_stuck_drains > 0
          labels: {severity: warning}
          annotations: {summary: "A drain in the pool {{ $labels.pool }} has passed its timeout."}
        - alert: PilotlightRolloutStalled
          expr: pilotlight_pool_nodes_behind > 0 and changes(pilotlight_pool_nodes_behind[6h]) == 0 unless pilotlight_pool_window_opens_timestamp_seconds > 0
          for: 6h
          labels: {severity: info}
          annotations: {summary: "No node of the pool {{ $labels.pool }} has reached its target for six hours."}
