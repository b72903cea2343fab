# Each alert has an entry of its name in docs/runbook.md, and tests in alerts.test.yml.
groups:
  - name: streamnb-service
    rules:
      - alert: StreamnbDown
        # Service discovery drops a dead worker, so `up == 0` would miss it.
        expr: |
          (
            group by (model) (last_over_time(streamnb_ready[1d]))
            unless group by (model) (streamnb_ready)
          )
          or on () absent(streamnb_ready)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker {{ with $labels.model }}of {{ . }} {{ end }}can be scraped.

      - alert: StreamnbStalled
        expr: time() - max by (model, instance) (streamnb_last_progress_timestamp_seconds) > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Worker {{ $labels.instance }} of {{ $labels.model }} makes no progress.

      - alert: StreamnbLagGrowing
        expr: |
          sum by (model) (max by (model, topic, partition) (streamnb_consumer_lag_messages)) > 1000
          >
          sum by (model) (
            max by (model, topic, partition) (streamnb_consumer_lag_messages offset 5m)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The workers of {{ $labels.model }} are falling behind.

      - alert: StreamnbStoreFailing
        expr: max by (model) (avg_over_time(streamnb_outage{part="store"}[2m])) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Workers of {{ $labels.model }} are waiting for the store.

      - alert: StreamnbKafkaFailing
        expr: max by (model) (avg_over_time(streamnb_outage{part="kafka"}[2m])) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Workers of {{ $labels.model }} are waiting for Kafka.

      - alert: StreamnbRegistryFailing
        expr: max by (model) (avg_over_time(streamnb_outage{part="registry"}[2m])) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Workers of {{ $labels.model }} are waiting for the schema registry.

      - alert: StreamnbStoreNearlyFull
        expr: max by (model) (streamnb_store_used_bytes / streamnb_store_limit_bytes) > 0.85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store of {{ $labels.model }} is {{ $value | humanizePercentage }} full.

      - alert: StreamnbRejectsHigh
        expr: |
          sum by (model) (rate(streamnb_rejects_total[10m]))
          / sum by (model) (rate(streamnb_events_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the records of {{ $labels.model }} become dead letters.

      - alert: StreamnbTopicMissing
        # Without a ledger nothing can be retracted or erased by id, so less is at stake.
        expr: |
          max by (model, kind) (streamnb_missing_topic) > 0
          and on (model) max by (model) (streamnb_ledger_size) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has no {{ $labels.kind }} topic, so a rebuild may differ."

      - alert: StreamnbCommandPending
        expr: min by (model) (streamnb_pending_commands) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A retraction or an erasure is not yet carried out in {{ $labels.model }}.

      - alert: StreamnbRecordsUnlogged
        expr: sum by (model) (increase(streamnb_unlogged_records_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: A server of {{ $labels.model }} has lost records that it took in.

  - name: streamnb-model
    rules:
      - alert: StreamnbLabelsStopped
        expr: |
          sum by (model) (increase(streamnb_events_total{outcome="learned"}[1h])) == 0
          and sum by (model) (increase(streamnb_events_total{outcome="learned"}[1d])) > 0
          and sum by (model) (increase(streamnb_events_total{outcome="scored"}[1h])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} still predicts, but has learned no label for an hour."

      - alert: StreamnbSuspectLabeler
        expr: max by (model) (streamnb_suspect_labelers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A labeler of {{ $labels.model }} seems to invert labels, or to guess.

      - alert: StreamnbLossAboveExpected
        expr: |
          sum by (model) (increase(streamnb_realised_loss_total[30m]))
          > 2 * sum by (model) (increase(streamnb_expected_loss_total[30m]))
          and sum by (model) (increase(streamnb_costed_labels_total[30m])) >= 200
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The decisions of {{ $labels.model }} cost over twice what it expects.

      # Drift holds the last 15 minutes against six hours that ended half an hour ago.
      - alert: StreamnbDriftUnseen
        expr: |
          sum by (model, feature) (rate(streamnb_feature_unseen_total[15m]))
          / sum by (model, feature) (rate(streamnb_feature_lookups_total[15m]))
          -
          sum by (model, feature) (rate(streamnb_feature_unseen_total[6h] offset 30m))
          / sum by (model, feature) (rate(streamnb_feature_lookups_total[6h] offset 30m))
          > 0.1
          and on (model) sum by (model) (increase(streamnb_decisions_total[15m])) >= 200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Feature {{ $labels.feature }} of {{ $labels.model }} has many new values.

      - alert: StreamnbDriftMissing
        expr: |
          sum by (model, feature) (rate(streamnb_feature_missing_total[15m]))
          / on (model) group_left sum by (model) (rate(streamnb_decisions_total[15m]))
          -
          sum by (model, feature) (rate(streamnb_feature_missing_total[6h] offset 30m))
          / on (model) group_left sum by (model) (rate(streamnb_decisions_total[6h] offset 30m))
          > 0.2
          and on (model) sum by (model) (increase(streamnb_decisions_total[15m])) >= 200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Feature {{ $labels.feature }} of {{ $labels.model }} is missing more often.

      - alert: StreamnbDriftDecisions
        expr: |
          sum by (model, action) (rate(streamnb_decisions_total[15m]))
          / on (model) group_left sum by (model) (rate(streamnb_decisions_total[15m]))
          -
          sum by (model, action) (rate(streamnb_decisions_total[6h] offset 30m))
          / on (model) group_left sum by (model) (rate(streamnb_decisions_total[6h] offset 30m))
          > 0.2
          and on (model) sum by (model) (increase(streamnb_decisions_total[15m])) >= 200
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} decides {{ $labels.action }} far more often."
