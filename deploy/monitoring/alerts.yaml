groups:
  - name: kvfence
    rules:
      - alert: KvfenceGatewayDown
        expr: up{job="kvfence"} == 0 or absent(up{job="kvfence"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A gateway cannot be scraped. Check that it runs, and the admin key.

      - alert: KvfenceReplicaLeaks
        expr: max by (model, replica) (kvfence_replica_probe{state="leaks"}) == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.replica }} shares its cache across domains. Run kvfence doctor."

      - alert: KvfenceReplicaUnproven
        expr: max by (model, replica) (kvfence_replica_probe{state="unproven"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The probe cannot show that {{ $labels.replica }} isolates. Run kvfence doctor."

      - alert: KvfenceModelUnavailable
        expr: max by (model) (kvfence_replicas{state="ready"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No gateway has a ready replica of {{ $labels.model }}."

      - alert: KvfenceReplicaNotReady
        expr: min by (model, replica) (kvfence_replica_ready) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.replica }} takes no traffic. The gateway's log says why."

      - alert: KvfenceReplicaLeftOut
        expr: max by (model, replica, fault) (kvfence_replica_left_out) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.replica }} is {{ $labels.fault }}. Read its log, and restart it."

      - alert: KvfencePluginLost
        expr: kvfence_plugin_in_use == 0 and max_over_time(kvfence_plugin_in_use[1d]) == 1 and kvfence_replica_ready == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.replica }} serves without the plugin, so callers can evict each other."

      - alert: KvfenceStateUnreachable
        expr: kvfence_state_leased == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: A gateway has lost its state store, and has stopped private reuse.

      # Not the gauge, which would also fire where no one uses labels.
      - alert: KvfenceRetractionsInDoubt
        expr: sum(rate(kvfence_refusals_total{code="retractions_unknown"}[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Labelled requests are refused. Restore any lost retractions, and acknowledge.

      - alert: KvfenceRequestsFailing
        expr: |
          sum by (model) (rate(kvfence_requests_total{outcome=~"engine_failed|engine_timeout|internal_error"}[5m]))
            / sum by (model) (rate(kvfence_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 5% of requests for {{ $labels.model }} fail in an engine or the gateway."

      - alert: KvfenceShedding
        expr: sum(rate(kvfence_refusals_total{code="overloaded"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Requests are being shed. Add capacity, or raise the limits.

      - alert: KvfencePaddingOverruns
        expr: |
          sum by (model) (rate(kvfence_padding_total{outcome="overrun"}[10m]))
            / sum by (model) (rate(kvfence_padding_total{outcome=~"on_time|overrun"}[10m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of padded requests for {{ $labels.model }} miss their deadline."

      - alert: KvfenceLaneOverruns
        expr: max by (model, replica, lane) (increase(kvfence_lane_overruns_total[10m])) > 10
        labels: { severity: warning }
        annotations:
          summary: "Work on {{ $labels.replica }} overruns its slots, so tenants may feel each other. Give it cores of its own."

      # The second half catches a series that begins at 1, which increase() does not count.
      - alert: KvfenceReloadFailed
        expr: |
          increase(kvfence_reloads_total{outcome="failed"}[15m]) > 0
            or (kvfence_reloads_total{outcome="failed"} > 0
              unless kvfence_reloads_total{outcome="failed"} offset 15m)
        labels: { severity: warning }
        annotations:
          summary: A gateway refused a new config and kept its old one. Its log names the mistake.

      - alert: KvfenceKeysFileRefused
        expr: kvfence_keys_file_refused == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The keys file has a mistake, so some keys are left out, or it cannot be read. The gateway's log names the line.

      - alert: KvfenceUsageNotStored
        expr: kvfence_usage_waiting_rows > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A gateway holds usage that the store has not taken. Stopping it now would lose that.

      - alert: KvfenceCanarySeen
        expr: |
          increase(kvfence_canaries_total[15m]) > 0
            or (kvfence_canaries_total > 0 unless kvfence_canaries_total offset 15m)
        labels: { severity: critical }
        annotations:
          summary: A model put a planted secret into a tool call. The decision log names the user and the canary.

      - alert: KvfenceRejectionLimitReached
        expr: |
          increase(kvfence_rejection_limits_reached_total[15m]) > 0
            or (kvfence_rejection_limits_reached_total > 0 unless kvfence_rejection_limits_reached_total offset 15m)
        labels: { severity: warning }
        annotations:
          summary: A session has had too many calls rejected, and has lost its outward tools. Look for hasReachedLimit in the decision log.

      - alert: KvfenceToolWithdrawn
        expr: max by (server) (max_over_time(kvfence_mcp_tools_withdrawn[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Tools of {{ $labels.server }} differ from the lock file. Run kvfence tools pin --check."
