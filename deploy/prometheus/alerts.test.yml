# For `promtool test rules`. Each alert is quiet while all is well, and then fires.
# A sample a minute: `0+60x59` rises by 60 for 59 minutes, and `5x9` stays at 5.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one worker may go, but not the last, whatever other models do
    interval: 1m
    input_series:
      - series: streamnb_ready{model="m", instance="a"}
        values: 1x5 stale
      - series: streamnb_ready{model="m", instance="b"}
        values: 1x15 stale
      - series: streamnb_ready{model="other"}
        values: 1x30
    alert_rule_test:
      - {alertname: StreamnbDown, eval_time: 14m}
      - {alertname: StreamnbDown, eval_time: 17m}
      - alertname: StreamnbDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: No worker of m can be scraped.

  - name: no worker was ever seen
    interval: 1m
    input_series:
      - series: streamnb_ready{model="m"}
        values: _x10 1x10
    alert_rule_test:
      - {alertname: StreamnbDown, eval_time: 15m}
      - alertname: StreamnbDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker can be scraped.

  - name: one of two workers stops making progress
    interval: 1m
    input_series:
      - series: streamnb_last_progress_timestamp_seconds{model="m", instance="a"}
        values: 0+60x10 600x20
      - series: streamnb_last_progress_timestamp_seconds{model="m", instance="b"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: StreamnbStalled, eval_time: 10m}
      - {alertname: StreamnbStalled, eval_time: 14m}
      - alertname: StreamnbStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: m, instance: a, severity: critical}
            exp_annotations:
              summary: Worker a of m makes no progress.

  - name: a large lag is fine while it shrinks
    interval: 1m
    input_series:
      - series: streamnb_consumer_lag_messages{model="m", topic="t", partition="0"}
        values: 90000-3000x29 3000+3000x30
      - series: streamnb_consumer_lag_messages{model="small", topic="t", partition="0"}
        values: 0+10x60
    alert_rule_test:
      - {alertname: StreamnbLagGrowing, eval_time: 25m}
      - alertname: StreamnbLagGrowing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: The workers of m are falling behind.

  - name: a moment without the store is let pass
    interval: 1m
    input_series:
      - series: streamnb_outage{model="m", part="store"}
        values: 0x4 1 0x9 1x10
      - series: streamnb_outage{model="m", part="kafka"}
        values: 1x25
    alert_rule_test:
      - {alertname: StreamnbStoreFailing, eval_time: 6m}
      - {alertname: StreamnbStoreFailing, eval_time: 12m}
      - alertname: StreamnbStoreFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: Workers of m are waiting for the store.

  - name: a moment without Kafka is let pass
    interval: 1m
    input_series:
      - series: streamnb_outage{model="m", part="kafka"}
        values: 0x4 1 0x9 1x10
      - series: streamnb_outage{model="m", part="store"}
        values: 1x25
    alert_rule_test:
      - {alertname: StreamnbKafkaFailing, eval_time: 6m}
      - {alertname: StreamnbKafkaFailing, eval_time: 12m}
      - alertname: StreamnbKafkaFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: Workers of m are waiting for Kafka.

  - name: a moment without the registry is let pass
    interval: 1m
    input_series:
      - series: streamnb_outage{model="m", part="registry"}
        values: 0x4 1 0x9 1x10
    alert_rule_test:
      - {alertname: StreamnbRegistryFailing, eval_time: 6m}
      - alertname: StreamnbRegistryFailing
        eval_time: 22m
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: Workers of m are waiting for the schema registry.

  - name: a store with a limit fills up
    interval: 1m
    input_series:
      - series: streamnb_store_used_bytes{model="m"}
        values: 80x10 90x10
      - series: streamnb_store_limit_bytes{model="m"}
        values: 100x21
      - series: streamnb_store_used_bytes{model="unlimited"}
        values: 900x21
    alert_rule_test:
      - {alertname: StreamnbStoreNearlyFull, eval_time: 10m}
      - alertname: StreamnbStoreNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: The store of m is 90% full.

  - name: rejects go from 1% to 20%
    interval: 1m
    input_series:
      - series: streamnb_events_total{model="m", outcome="scored"}
        values: 0+100x60
      - series: streamnb_rejects_total{model="m", reason="malformed"}
        values: 0+1x30 50+20x29
    alert_rule_test:
      - {alertname: StreamnbRejectsHigh, eval_time: 30m}
      - alertname: StreamnbRejectsHigh
        eval_time: 55m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: Over 5% of the records of m become dead letters.

  - name: labels stop, for a model that had them and is still in use
    interval: 1m
    input_series:
      - series: streamnb_events_total{model="m", outcome="scored"}
        values: 0+100x120
      - series: streamnb_events_total{model="m", outcome="learned"}
        values: 0+10x30 300x89
      - series: streamnb_events_total{model="frozen", outcome="scored"}
        values: 0+100x120
      - series: streamnb_events_total{model="frozen", outcome="learned"}
        values: 0x120
      - series: streamnb_events_total{model="idle", outcome="scored"}
        values: 0+100x30 3000x89
      - series: streamnb_events_total{model="idle", outcome="learned"}
        values: 0+10x30 300x89
    alert_rule_test:
      - {alertname: StreamnbLabelsStopped, eval_time: 30m}
      - {alertname: StreamnbLabelsStopped, eval_time: 80m}
      - alertname: StreamnbLabelsStopped
        eval_time: 110m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: m still predicts, but has learned no label for an hour.

  - name: loss rises fivefold, on enough labels to tell
    interval: 1m
    input_series:
      - series: streamnb_costed_labels_total{model="m"}
        values: 0+100x120
      - series: streamnb_expected_loss_total{model="m"}
        values: 0+10x120
      - series: streamnb_realised_loss_total{model="m"}
        values: 0+12x60 780+60x59
      - series: streamnb_costed_labels_total{model="few"}
        values: 0+1x120
      - series: streamnb_expected_loss_total{model="few"}
        values: 0+0.1x120
      - series: streamnb_realised_loss_total{model="few"}
        values: 0+1x120
    alert_rule_test:
      - {alertname: StreamnbLossAboveExpected, eval_time: 60m}
      - alertname: StreamnbLossAboveExpected
        eval_time: 110m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: The decisions of m cost over twice what it expects.

  - name: unseen words go from a steady 20% to 50%
    interval: 1m
    input_series:
      - series: streamnb_decisions_total{model="m", action="approve"}
        values: 0+100x120
      - series: streamnb_feature_lookups_total{model="m", feature="memo"}
        values: 0+1000x120
      - series: streamnb_feature_unseen_total{model="m", feature="memo"}
        values: 0+200x90 18500+500x29
    alert_rule_test:
      - {alertname: StreamnbDriftUnseen, eval_time: 90m}
      - alertname: StreamnbDriftUnseen
        eval_time: 115m
        exp_alerts:
          - exp_labels: {model: m, feature: memo, severity: warning}
            exp_annotations:
              summary: Feature memo of m has many new values.

  - name: a field that was often missing goes altogether
    interval: 1m
    input_series:
      - series: streamnb_decisions_total{model="m", action="approve"}
        values: 0+100x120
      - series: streamnb_feature_missing_total{model="m", feature="device"}
        values: 0+30x90 2800+100x29
    alert_rule_test:
      - {alertname: StreamnbDriftMissing, eval_time: 90m}
      - alertname: StreamnbDriftMissing
        eval_time: 115m
        exp_alerts:
          - exp_labels: {model: m, feature: device, severity: warning}
            exp_annotations:
              summary: Feature device of m is missing more often.

  - name: blocks go from a tenth of decisions to a half
    interval: 1m
    input_series:
      - series: streamnb_decisions_total{model="m", action="approve"}
        values: 0+100x120
      - series: streamnb_decisions_total{model="m", action="block"}
        values: 0+11x90 1090+100x29
    alert_rule_test:
      - {alertname: StreamnbDriftDecisions, eval_time: 90m}
      - alertname: StreamnbDriftDecisions
        eval_time: 115m
        exp_alerts:
          - exp_labels: {model: m, action: block, severity: warning}
            exp_annotations:
              summary: m decides block far more often.

  - name: one of two workers finds a suspect labeler
    interval: 1m
    input_series:
      - series: streamnb_suspect_labelers{model="m", instance="a"}
        values: 0x30
      - series: streamnb_suspect_labelers{model="m", instance="b"}
        values: 0x10 1x19
    alert_rule_test:
      - {alertname: StreamnbSuspectLabeler, eval_time: 13m}
      - alertname: StreamnbSuspectLabeler
        eval_time: 20m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: A labeler of m seems to invert labels, or to guess.

  - name: a deployment with a ledger lacks its commands topic, and one without does too
    interval: 1m
    input_series:
      - series: streamnb_missing_topic{model="m", kind="commands"}
        values: 1x70
      - series: streamnb_missing_topic{model="m", kind="journal"}
        values: 0x70
      - series: streamnb_ledger_size{model="m"}
        values: 5x70
      - series: streamnb_missing_topic{model="plain", kind="commands"}
        values: 1x70
      - series: streamnb_ledger_size{model="plain"}
        values: 0x70
    alert_rule_test:
      - {alertname: StreamnbTopicMissing, eval_time: 30m}
      - alertname: StreamnbTopicMissing
        eval_time: 65m
        exp_alerts:
          - exp_labels: {model: m, kind: commands, severity: warning}
            exp_annotations:
              summary: m has no commands topic, so a rebuild may differ.

  - name: a command is soon carried out, and a later one is not
    interval: 1m
    input_series:
      - series: streamnb_pending_commands{model="m"}
        values: 1x3 0x10 1x30
    alert_rule_test:
      - {alertname: StreamnbCommandPending, eval_time: 20m}
      - alertname: StreamnbCommandPending
        eval_time: 40m
        exp_alerts:
          - exp_labels: {model: m, severity: warning}
            exp_annotations:
              summary: A retraction or an erasure is not yet carried out in m.

  - name: a server gives up some records
    interval: 1m
    input_series:
      - series: streamnb_unlogged_records_total{model="m"}
        values: 0x10 7x10
    alert_rule_test:
      - {alertname: StreamnbRecordsUnlogged, eval_time: 9m}
      - alertname: StreamnbRecordsUnlogged
        eval_time: 15m
        exp_alerts:
          - exp_labels: {model: m, severity: critical}
            exp_annotations:
              summary: A server of m has lost records that it took in.
