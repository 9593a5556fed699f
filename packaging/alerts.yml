# Prometheus alert rules for the metrics of `stoker fleet controller`. docs/monitoring.md says how to load them.
groups:
  - name: stoker-controller
    rules:
      - alert: StokerControllerDown
        expr: absent(stoker_fleet_info) or (max_over_time(stoker_fleet_info[1d]) unless on (job, fleet) stoker_fleet_info)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The controller cannot be scraped, so no rollout may be moving.
          description: Devices go on as they are. See `systemctl status stoker-controller`.
      - alert: StokerControllerStuck
        expr: stoker_fleet_snapshot_age_seconds > 1800
        labels: { severity: warning }
        annotations:
          summary: The controller has been at one step for over half an hour.
          description: Its log says what it waits for. A restart loses nothing.
      - alert: StokerBrokerUnreachable
        expr: stoker_fleet_broker_connected == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The controller cannot reach the broker.
          description: Until it can, no rollout moves, and no rollback gets out.
      - alert: StokerFleetWarning
        expr: stoker_fleet_warnings > 0 unless on (job, instance) stoker_fleet_broker_connected == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The controller keeps meeting {{ $labels.code }}.
          description: Its page and its log have the whole message.

  - name: stoker-rollouts
    rules:
      - alert: StokerRolloutStopped
        expr: stoker_fleet_rollout_stopped == 1
        labels: { severity: critical }
        annotations:
          summary: The rollout of {{ $labels.model }} {{ $labels.version }} is halted or withdrawn.
          description: "`stoker fleet status` says why. `stoker fleet rollback` or `stoker fleet resume` ends this alert."
      - alert: StokerRolloutOverdue
        expr: stoker_fleet_rollout_overdue == 1
        labels: { severity: warning }
        annotations:
          summary: A step of the rollout of {{ $labels.model }} {{ $labels.version }} has outlasted its timeout.
          description: "`stoker fleet status --behind --online` says what its devices wait for."
      - alert: StokerRolloutAwaitsApproval
        expr: stoker_fleet_rollout_awaiting_approval == 1
        for: 4h
        labels: { severity: info }
        annotations:
          summary: The rollout of {{ $labels.model }} {{ $labels.version }} has waited four hours for an approval.
          description: "`stoker fleet promote` lets it go on."

  - name: stoker-devices
    rules:
      - alert: StokerFailuresRising
        expr: increase(stoker_fleet_failures_total[1h]) >= 3
        labels: { severity: warning }
        annotations:
          summary: Devices have given up on {{ $labels.model }} several times within an hour.
          description: "`stoker fleet status --failing` groups them by cause."
      - alert: StokerDevicesRolledBack
        expr: increase(stoker_fleet_rollbacks_total[1h]) > 0
        labels: { severity: info }
        annotations:
          summary: Devices have gone back to an earlier release of {{ $labels.model }}.
          description: "`stoker fleet history` says who asked for that, or which app refused the engine."
      - alert: StokerEngineUnloadable
        expr: stoker_fleet_model_state{state="unloadable"} > 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: Some devices have no engine of {{ $labels.model }} that loads.
          description: "`stoker fleet status --state unloadable` lists them."
      - alert: StokerDevicesFailing
        expr: stoker_fleet_devices_failing > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Devices have reported a failure for an hour.
          description: "`stoker fleet status --failing` lists them."
      - alert: StokerManyDevicesOffline
        expr: >
          stoker_fleet_devices_offline > 0.2 * stoker_fleet_devices
          and stoker_fleet_devices_offline >= 3 and stoker_fleet_broker_connected == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Over a fifth of the devices are offline.
          description: "`stoker fleet status --offline` says when each was last seen."
      - alert: StokerDevicesAbsent
        expr: stoker_fleet_devices_absent{at_least="7d"} > 0
        labels: { severity: info }
        annotations:
          summary: Some devices have not been seen for a week.
          description: "`stoker fleet status --offline-for 7d` lists them, and `stoker fleet forget` drops one that is gone."
