# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      # Writes fail from minute 2 to 11. It is old as well, and must still fire only once.
      - {series: 'muxd_store_failing{instance="full"}', values: 0 0 1x9 0x8}
      - {series: 'muxd_store_age_seconds{instance="full"}', values: 0 0 30+60x9 0x8}
      # A write hangs for good, with no error.
      - {series: 'muxd_store_failing{instance="hung"}', values: 0x20}
      - {series: 'muxd_store_age_seconds{instance="hung"}', values: 0 0 30+60x18}
      - {series: 'muxd_store_failing{instance="brief"}', values: 0 0 1 1 0x16}
      - {series: 'muxd_store_age_seconds{instance="brief"}', values: 0 0 30 90 0.5x16}
      - {series: 'muxd_store_failing{instance="no store"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 6m, alertname: MuxdStoreFailing, exp_alerts: []}
      - eval_time: 7m
        alertname: MuxdStoreFailing
        exp_alerts:
          - &full
            exp_labels: {severity: warning, instance: full}
            exp_annotations: {summary: full cannot write its state directory.}
      - eval_time: 10m
        alertname: MuxdStoreFailing
        exp_alerts:
          - *full
          - &hung
            exp_labels: {severity: warning, instance: hung}
            exp_annotations: {summary: hung cannot write its state directory.}
      - {eval_time: 13m, alertname: MuxdStoreFailing, exp_alerts: [*hung]}
  - interval: 1m
    input_series:
      - {series: 'muxd_event_loop_lag_seconds{instance="often"}', values: 0.002 0.4x9}
      - {series: 'muxd_event_loop_lag_seconds{instance="once"}', values: 0.002 0.002 3 3 0.002x6}
    alert_rule_test:
      - eval_time: 7m
        alertname: MuxdEventLoopLagging
        exp_alerts:
          - exp_labels: {severity: warning, instance: often}
            exp_annotations: {summary: often keeps all its subscribers waiting.}
