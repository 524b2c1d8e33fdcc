# deploy/update generates this file from alerts.yaml.
groups:
  - name: pilotlight
    rules:
      - alert: PilotlightHasNoLeader
        expr: absent(pilotlight_leader == 1) unless on () min(pilotlight_serves_directory) == 1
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
        annotations: {summary: "A machine of the pool {{ $labels.pool }} has had its slot for an hour. `pilotlight hosts` says which."}
      - alert: PilotlightDrainStuck
        expr: pilotlight_pool_stuck_drains > 0
        labels: {severity: warning}
        annotations: {summary: "A drain in the pool {{ $labels.pool }} has passed its timeout."}
      - alert: PilotlightRolloutStalled
        expr: pilotlight_pool_nodes_behind > 0 and changes(pilotlight_pool_nodes_behind[10m]) == 0 unless pilotlight_pool_window_opens_timestamp_seconds > 0
        for: 6h
        labels: {severity: info}
        annotations: {summary: "No node of the pool {{ $labels.pool }} has reached its target for six hours."}
      - alert: PilotlightHostStuck
        expr: max by (pool) (pilotlight_hosts{stage="stuck"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "An install or a boot in the pool {{ $labels.pool }} has passed its time limit. `pilotlight hosts describe` names the likely cause."}
      - alert: PilotlightInstallFailed
        expr: max by (pool) (pilotlight_hosts{stage=~"failed|refused"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "An installer in the pool {{ $labels.pool }} has failed, or has refused a disk that holds data. `pilotlight hosts` says which."}
      - alert: PilotlightHostParked
        expr: max by (pool) (pilotlight_hosts{stage="parked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A Host of the pool {{ $labels.pool }} is parked. Repair it, and run `pilotlight hosts unpark`."}
      - alert: PilotlightHostUpdateFailing
        expr: max by (pool) (pilotlight_hosts{stage="failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "An agent in the pool {{ $labels.pool }} cannot apply its config. `pilotlight hosts` says which."}
      - alert: PilotlightBMCFailing
        expr: sum(increase(pilotlight_bmc_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The controller keeps failing to use a BMC. Its log names the Host and the error."}
      - alert: PilotlightNoSpareHost
        expr: max(max_over_time(pilotlight_machines_without_spare[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "A Machine waits for a Host, and none can be claimed. `kubectl describe machine` says why."}
      - alert: PilotlightMachineFailed
        expr: max(pilotlight_machines{phase="Failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A Machine has failed, and is not tried again. `kubectl describe machine` says why."}
      - alert: PilotlightMachineDeletionStuck
        expr: max(pilotlight_machines{phase="Deleting"}) > 0
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "Machines have been waiting to be deleted for six hours. `kubectl describe machine` says what for."}
      - alert: PilotlightMachineUnhealthy
        expr: max(pilotlight_unhealthy_machines) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Health checks have found unhealthy Machines for an hour. `kubectl describe machine` says why."}
      - alert: PilotlightMachineSetBlocked
        expr: max(pilotlight_blocked_machine_sets) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A MachineSet starts no machines: it is invalid, or too many starts have failed. Its status says which."}
      - alert: PilotlightHealthCheckBlocked
        expr: max(pilotlight_blocked_health_checks) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A MachineHealthCheck repairs nothing: it is invalid, or too many nodes are unhealthy. Its status says which."}
