# For `promtool test rules`: which alerts fire, and when.
rule_files: [../../packaging/alerts.yml]
tests:
  - name: a healthy fleet, with an upgrade of the controller, one failure and a few devices away
    interval: 1m
    input_series:
      - series: 'stoker_fleet_info{job="s", instance="c", fleet="f", version="1"}'
        values: 1x20 stale
      - series: 'stoker_fleet_info{job="s", instance="c", fleet="f", version="2"}'
        values: _x23 1x300
      - series: 'stoker_fleet_snapshot_age_seconds{job="s", instance="c"}'
        values: 1x300
      - series: 'stoker_fleet_broker_connected{job="s", instance="c"}'
        values: 1x9 0 0 1x300
      - series: 'stoker_fleet_devices{job="s", instance="c"}'
        values: 100x300
      - series: 'stoker_fleet_devices_offline{job="s", instance="c"}'
        values: 20x300
      - series: 'stoker_fleet_devices_failing{job="s", instance="c"}'
        values: 1x30 0x270
      - series: 'stoker_fleet_devices_absent{job="s", instance="c", at_least="1d"}'
        values: 9x300
      - series: 'stoker_fleet_devices_absent{job="s", instance="c", at_least="7d"}'
        values: 0x300
      - series: 'stoker_fleet_failures_total{job="s", instance="c", model="det"}'
        values: 7x30 8x270
      - series: 'stoker_fleet_rollbacks_total{job="s", instance="c", model="det"}'
        values: 4x300
      - series: 'stoker_fleet_rollout_stopped{job="s", instance="c", model="det", version="2"}'
        values: 0x300
      - series: 'stoker_fleet_rollout_overdue{job="s", instance="c", model="det", version="2"}'
        values: 0x300
      - series: 'stoker_fleet_rollout_awaiting_approval{job="s", instance="c", model="det", version="2"}'
        values: 1x200 0x100
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples: []

  - name: one of two controllers goes away
    interval: 1m
    input_series:
      - series: 'stoker_fleet_info{job="s", instance="c", fleet="f", version="1"}'
        values: 1x300
      - series: 'stoker_fleet_info{job="s", instance="c", fleet="g", version="1"}'
        values: 1x10 stale
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="StokerControllerDown"}', value: 1 }

  - name: an outage of the broker is one alert
    interval: 1m
    input_series:
      - series: 'stoker_fleet_info{job="s", instance="c", fleet="f", version="1"}'
        values: 1x300
      - series: 'stoker_fleet_broker_connected{job="s", instance="c"}'
        values: 0x60
      - series: 'stoker_fleet_warnings{job="s", instance="c", code="unreachable"}'
        values: 1x60
      - series: 'stoker_fleet_devices{job="s", instance="c"}'
        values: 10x60
      - series: 'stoker_fleet_devices_offline{job="s", instance="c"}'
        values: 10x60
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{alertname="StokerBrokerUnreachable"}', value: 1 }

  - name: a bad release
    interval: 1m
    input_series:
      - series: 'stoker_fleet_info{job="s", instance="c", fleet="f", version="1"}'
        values: 1x300
      - series: 'stoker_fleet_rollout_stopped{job="s", instance="c", model="det", version="2"}'
        values: 0x9 1x90
      - series: 'stoker_fleet_failures_total{job="s", instance="c", model="det"}'
        values: 0x9 3x90
      - series: 'stoker_fleet_rollbacks_total{job="s", instance="c", model="det"}'
        values: 0x9 3x90
      - series: 'stoker_fleet_devices_failing{job="s", instance="c"}'
        values: 0x9 3x90
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StokerRolloutStopped"}', value: 1 }
          - { labels: '{alertname="StokerFailuresRising"}', value: 1 }
          - { labels: '{alertname="StokerDevicesRolledBack"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="StokerRolloutStopped"}', value: 1 }
          - { labels: '{alertname="StokerDevicesFailing"}', value: 1 }

  - name: a neglected fleet
    interval: 1m
    input_series:
      - series: 'stoker_fleet_info{job="s", instance="c", fleet="f", version="1"}'
        values: 1x300
      - series: 'stoker_fleet_snapshot_age_seconds{job="s", instance="c"}'
        values: 0+60x300
      - series: 'stoker_fleet_broker_connected{job="s", instance="c"}'
        values: 1x300
      - series: 'stoker_fleet_warnings{job="s", instance="c", code="fork"}'
        values: 1x300
      - series: 'stoker_fleet_rollout_overdue{job="s", instance="c", model="det", version="2"}'
        values: 1x300
      - series: 'stoker_fleet_rollout_awaiting_approval{job="s", instance="c", model="det", version="2"}'
        values: 1x300
      - series: 'stoker_fleet_model_state{job="s", instance="c", model="det", state="unloadable"}'
        values: 1x300
      - series: 'stoker_fleet_devices{job="s", instance="c"}'
        values: 10x300
      - series: 'stoker_fleet_devices_offline{job="s", instance="c"}'
        values: 3x300
      - series: 'stoker_fleet_devices_absent{job="s", instance="c", at_least="7d"}'
        values: 1x300
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples:
          - { labels: '{alertname="StokerControllerStuck"}', value: 1 }
          - { labels: '{alertname="StokerFleetWarning"}', value: 1 }
          - { labels: '{alertname="StokerRolloutOverdue"}', value: 1 }
          - { labels: '{alertname="StokerRolloutAwaitsApproval"}', value: 1 }
          - { labels: '{alertname="StokerEngineUnloadable"}', value: 1 }
          - { labels: '{alertname="StokerManyDevicesOffline"}', value: 1 }
          - { labels: '{alertname="StokerDevicesAbsent"}', value: 1 }
