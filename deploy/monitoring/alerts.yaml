# docs/operations.md says what to do about each.
groups:
  - name: muxd
    rules:
      - alert: MuxdNoReplicaReady
        expr: absent(muxd_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of muxd is ready, or none is scraped."
      - alert: MuxdReplicaNotReady
        expr: muxd_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not synced its configured sources."
      - alert: MuxdSourceStale
        expr: muxd_source_stale_seconds > 120
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot keep {{ $labels.resource }} current."
      - alert: MuxdSourceUnavailable
        expr: muxd_sources{state=~"forbidden|missing"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A source on {{ $labels.instance }} is {{ $labels.state }}."
      - alert: MuxdSubscribersHeld
        expr: muxd_source_held_seconds > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Subscribers of {{ $labels.instance }} are waiting for {{ $labels.resource }}."
      - alert: MuxdLedgerFailing
        expr: muxd_ledger_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use its ledger, and falls back on slower proofs."
      - alert: MuxdMarkerFailing
        expr: muxd_marker_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the marker of {{ $labels.resource }}."
      - alert: MuxdLateEvents
        expr: increase(muxd_late_events_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A list proof missed a change to {{ $labels.resource }}."
      - alert: MuxdFrequentResets
        expr: rate(muxd_resets_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Subscribers of {{ $labels.instance }} keep starting over ({{ $labels.reason }})."
      - alert: MuxdReviewsFailing
        expr: rate(muxd_reviews_total{result="error"}[5m]) > 0.05
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot get a {{ $labels.kind }} answered."
      - alert: MuxdLimitReached
        expr: rate(muxd_refusals_total{reason=~"exhausted|busy"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is refusing callers at a limit."
      - alert: MuxdEventLoopLagging
        # The gauge keeps a stall for a minute, so one alone does not fire this.
        expr: muxd_event_loop_lag_seconds > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps all its subscribers waiting."
      - alert: MuxdStoreNearLimit
        expr: |
          sum without (resource) (muxd_source_object_bytes)
            > ignoring (name) 0.8 * muxd_limit{name="max_store_bytes"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds over 80% of maxStoreBytes."
      - alert: MuxdStoreFailing
        # A disk that hangs gives no error, and shows only in the age.
        expr: muxd_store_failing == 1 or muxd_store_age_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state directory."
      - alert: MuxdCertificateUnusable
        expr: muxd_certificate_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load its new TLS files."
      - alert: MuxdViewFailing
        expr: muxd_view_failing_primaries > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some objects of the view {{ $labels.view }} cannot be built."
