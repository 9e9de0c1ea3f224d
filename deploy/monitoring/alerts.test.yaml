# promtool test rules deploy/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a scrape fails
    interval: 1m
    input_series:
      - series: up{job="kvfence"}
        values: 1x4 0x10
    alert_rule_test:
      - { alertname: KvfenceGatewayDown, eval_time: 6m, exp_alerts: [] }
      - alertname: KvfenceGatewayDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: kvfence, severity: critical }
            exp_annotations:
              summary: A gateway cannot be scraped. Check that it runs, and the admin key.

  - name: the last gateway vanishes
    interval: 1m
    input_series:
      - series: up{job="kvfence"}
        values: 1x4 stale
    alert_rule_test:
      - { alertname: KvfenceGatewayDown, eval_time: 6m, exp_alerts: [] }
      - alertname: KvfenceGatewayDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: kvfence, severity: critical }
            exp_annotations:
              summary: A gateway cannot be scraped. Check that it runs, and the admin key.

  - name: a probe finds a leak
    interval: 1m
    input_series:
      - series: kvfence_replica_probe{model="m", replica="r1", state="leaks"}
        values: 0x4 1x10
    alert_rule_test:
      - { alertname: KvfenceReplicaLeaks, eval_time: 4m, exp_alerts: [] }
      - alertname: KvfenceReplicaLeaks
        eval_time: 5m
        exp_alerts:
          - exp_labels: { model: m, replica: r1, severity: critical }
            exp_annotations:
              summary: r1 shares its cache across domains. Run kvfence doctor.

  - name: a replica stays unproven
    interval: 1m
    input_series:
      - series: kvfence_replica_probe{model="m", replica="r1", state="unproven"}
        values: 1x20
    alert_rule_test:
      - { alertname: KvfenceReplicaUnproven, eval_time: 10m, exp_alerts: [] }
      - alertname: KvfenceReplicaUnproven
        eval_time: 16m
        exp_alerts:
          - exp_labels: { model: m, replica: r1, severity: warning }
            exp_annotations:
              summary: The probe cannot show that r1 isolates. Run kvfence doctor.

  - name: the second gateway loses its replicas too
    interval: 1m
    input_series:
      - series: kvfence_replicas{model="m", state="ready", instance="a"}
        values: 0x15
      - series: kvfence_replicas{model="m", state="ready", instance="b"}
        values: 2x4 0x10
    alert_rule_test:
      - { alertname: KvfenceModelUnavailable, eval_time: 4m, exp_alerts: [] }
      - alertname: KvfenceModelUnavailable
        eval_time: 8m
        exp_alerts:
          - exp_labels: { model: m, severity: critical }
            exp_annotations:
              summary: No gateway has a ready replica of m.

  - name: a replica stays out
    interval: 1m
    input_series:
      - series: kvfence_replica_ready{model="m", replica="r1"}
        values: 0x20
    alert_rule_test:
      - { alertname: KvfenceReplicaNotReady, eval_time: 10m, exp_alerts: [] }
      - alertname: KvfenceReplicaNotReady
        eval_time: 16m
        exp_alerts:
          - exp_labels: { model: m, replica: r1, severity: warning }
            exp_annotations:
              summary: r1 takes no traffic. The gateway's log says why.

  - name: a replica hangs
    interval: 1m
    input_series:
      - series: kvfence_replica_left_out{model="m", replica="r1", fault="hung"}
        values: 1x10
    alert_rule_test:
      - { alertname: KvfenceReplicaLeftOut, eval_time: 4m, exp_alerts: [] }
      - alertname: KvfenceReplicaLeftOut
        eval_time: 6m
        exp_alerts:
          - exp_labels: { model: m, replica: r1, fault: hung, severity: warning }
            exp_annotations:
              summary: r1 is hung. Read its log, and restart it.

  - name: the lease runs out
    interval: 1m
    input_series:
      - series: kvfence_state_leased
        values: 1x4 0x10
    alert_rule_test:
      - { alertname: KvfenceStateUnreachable, eval_time: 4m, exp_alerts: [] }
      - alertname: KvfenceStateUnreachable
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A gateway has lost its state store, and has stopped private reuse.

  - name: callers' mistakes do not count, and engines' do
    interval: 1m
    input_series:
      - series: kvfence_requests_total{model="m", outcome="invalid_request"}
        values: 0+100x30
      - series: kvfence_requests_total{model="m", outcome="engine_failed"}
        values: 0x14 0+20x15
    alert_rule_test:
      - { alertname: KvfenceRequestsFailing, eval_time: 14m, exp_alerts: [] }
      - alertname: KvfenceRequestsFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: { model: m, severity: critical }
            exp_annotations:
              summary: Over 5% of requests for m fail in an engine or the gateway.

  - name: only overload counts as shedding
    interval: 1m
    input_series:
      - series: kvfence_refusals_total{code="invalid_api_key"}
        values: 0+100x35
      - series: kvfence_refusals_total{code="overloaded"}
        values: 0x14 0+60x20
    alert_rule_test:
      - { alertname: KvfenceShedding, eval_time: 14m, exp_alerts: [] }
      - alertname: KvfenceShedding
        eval_time: 32m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Requests are being shed. Add capacity, or raise the limits.

  - name: labelled requests are refused
    interval: 1m
    input_series:
      - series: kvfence_refusals_total{code="retractions_unknown"}
        values: 0x9 0+5x5
    alert_rule_test:
      - { alertname: KvfenceRetractionsInDoubt, eval_time: 9m, exp_alerts: [] }
      - alertname: KvfenceRetractionsInDoubt
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Labelled requests are refused. Restore any lost retractions, and acknowledge.

  - name: deadlines are missed
    interval: 1m
    input_series:
      - series: kvfence_padding_total{model="m", outcome="on_time"}
        values: 0+100x40
      - series: kvfence_padding_total{model="m", outcome="overrun"}
        values: 0x14 0+10x25
    alert_rule_test:
      - { alertname: KvfencePaddingOverruns, eval_time: 14m, exp_alerts: [] }
      - alertname: KvfencePaddingOverruns
        eval_time: 35m
        exp_alerts:
          - exp_labels: { model: m, severity: warning }
            exp_annotations:
              summary: Over 1% of padded requests for m miss their deadline.

  - name: the first failed reload fires, and later clears
    interval: 1m
    input_series:
      - series: kvfence_reloads_total{outcome="failed"}
        values: _x5 1x30
    alert_rule_test:
      - { alertname: KvfenceReloadFailed, eval_time: 25m, exp_alerts: [] }
      - alertname: KvfenceReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: { outcome: failed, severity: warning }
            exp_annotations:
              summary: A gateway refused a new config and kept its old one. Its log names the mistake.

  - name: a later reload fails
    interval: 1m
    input_series:
      - series: kvfence_reloads_total{outcome="failed"}
        values: 1x24 2x10
    alert_rule_test:
      - { alertname: KvfenceReloadFailed, eval_time: 20m, exp_alerts: [] }
      - alertname: KvfenceReloadFailed
        eval_time: 26m
        exp_alerts:
          - exp_labels: { outcome: failed, severity: warning }
            exp_annotations:
              summary: A gateway refused a new config and kept its old one. Its log names the mistake.

  - name: a replica that had the plugin serves without it, beside one that never had it
    interval: 1m
    input_series:
      - { series: 'kvfence_plugin_in_use{replica="a"}', values: 1x10 0x20 }
      - { series: 'kvfence_plugin_in_use{replica="b"}', values: 0x30 }
      - { series: 'kvfence_replica_ready{replica="a"}', values: 1x30 }
      - { series: 'kvfence_replica_ready{replica="b"}', values: 1x30 }
    alert_rule_test:
      - { alertname: KvfencePluginLost, eval_time: 12m, exp_alerts: [] }
      - alertname: KvfencePluginLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: { replica: a, severity: warning }
            exp_annotations:
              summary: a serves without the plugin, so callers can evict each other.

  - name: one lane overruns often, and another now and then
    interval: 1m
    input_series:
      - {
          series: 'kvfence_lane_overruns_total{model="m",replica="a",lane="acme"}',
          values: 0x10 0+5x10,
        }
      - {
          series: 'kvfence_lane_overruns_total{model="m",replica="a",lane="globex"}',
          values: 0+0.5x20,
        }
    alert_rule_test:
      - { alertname: KvfenceLaneOverruns, eval_time: 10m, exp_alerts: [] }
      - alertname: KvfenceLaneOverruns
        eval_time: 18m
        exp_alerts:
          - exp_labels: { model: m, replica: a, lane: acme, severity: warning }
            exp_annotations:
              summary: Work on a overruns its slots, so tenants may feel each other. Give it cores of its own.

  - name: a bad keys file, and a store that stays away
    interval: 1m
    input_series:
      - { series: kvfence_keys_file_refused, values: 0x5 1x15 }
      - { series: kvfence_usage_waiting_rows, values: 0 3 0x5 7x15 }
    alert_rule_test:
      - { alertname: KvfenceKeysFileRefused, eval_time: 5m, exp_alerts: [] }
      - alertname: KvfenceKeysFileRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The keys file has a mistake, so some keys are left out, or it cannot be read. The gateway's log names the line.
      - { alertname: KvfenceUsageNotStored, eval_time: 10m, exp_alerts: [] }
      - alertname: KvfenceUsageNotStored
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A gateway holds usage that the store has not taken. Stopping it now would lose that.

  - name: a canary in one call
    interval: 1m
    input_series:
      - { series: kvfence_canaries_total, values: 0x20 1x30 }
    alert_rule_test:
      - { alertname: KvfenceCanarySeen, eval_time: 20m, exp_alerts: [] }
      - alertname: KvfenceCanarySeen
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: A model put a planted secret into a tool call. The decision log names the user and the canary.
      - { alertname: KvfenceCanarySeen, eval_time: 45m, exp_alerts: [] }

  - name: one session that reaches its limit of rejections
    interval: 1m
    input_series:
      - { series: kvfence_rejection_limits_reached_total, values: 0x20 1x30 }
    alert_rule_test:
      - { alertname: KvfenceRejectionLimitReached, eval_time: 20m, exp_alerts: [] }
      - alertname: KvfenceRejectionLimitReached
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A session has had too many calls rejected, and has lost its outward tools. Look for hasReachedLimit in the decision log.
      - { alertname: KvfenceRejectionLimitReached, eval_time: 45m, exp_alerts: [] }

  - name: a tool that changes for a minute
    interval: 1m
    input_series:
      - { series: 'kvfence_mcp_tools_withdrawn{server="office"}', values: 0x5 1 0x30 }
    alert_rule_test:
      - { alertname: KvfenceToolWithdrawn, eval_time: 5m, exp_alerts: [] }
      - alertname: KvfenceToolWithdrawn
        eval_time: 10m
        exp_alerts:
          - exp_labels: { server: office, severity: warning }
            exp_annotations:
              summary: Tools of office differ from the lock file. Run kvfence tools pin --check.
      - { alertname: KvfenceToolWithdrawn, eval_time: 30m, exp_alerts: [] }
