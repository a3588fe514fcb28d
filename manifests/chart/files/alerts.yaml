# A Prometheus rule file with a group for each component. It expects the scrape jobs podfit-<component>.
groups:
  - name: podfit-recommender
    rules:
      - alert: PodfitRecommenderStalled
        expr: absent(increase(podfit_passes_total{job="podfit-recommender"}[10m]) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No recommender has finished a pass for 15 minutes, so OOM kills go unanswered.
      - alert: PodfitUsageUnavailable
        expr: |
          sum(increase(vpa_recommender_metric_server_responses{is_error="true"}[10m])) > 0
          unless sum(increase(vpa_recommender_metric_server_responses{is_error="false"}[10m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The metrics API keeps failing, so recommendations stand still. Try kubectl top pods.
      - alert: PodfitWritesFailing
        expr: sum by (kind) (increase(podfit_recommender_writes_total{is_error="true"}[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The recommender keeps failing to write to the {{ $labels.kind }}. Its log says why.
      - alert: PodfitWatchStale
        expr: max by (job, resource) (podfit_stale_watches) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot keep up with {{ $labels.resource }}, so it makes no decision that depends on them. Its log says why."
  - name: podfit-updater
    rules:
      - alert: PodfitUpdaterStalled
        expr: absent(increase(podfit_passes_total{job="podfit-updater"}[10m]) > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No updater has finished a pass for 15 minutes, so running pods keep their size.
      - alert: PodfitUpdatesBlocked
        expr: |
          sum by (reason) (podfit_updater_held_pods{
            reason=~"InvalidAnnotation|ReplacementNotSized|EvictionsPaused|WebhookUnavailable|ReplacementRefused"
          }) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pods are held back by {{ $labels.reason }}. See their VPAs' UpdateHeld condition."
      - alert: PodfitRolledBack
        # A counter's first value is no increase, so a series that is new counts too.
        expr: |
          sum by (vpa_namespace, vpa_name) (
            increase(podfit_updater_rollbacks_total[30m]) > 0
            or (podfit_updater_rollbacks_total > 0 unless podfit_updater_rollbacks_total offset 30m)
          )
        labels: {severity: warning}
        annotations:
          summary: A smaller size hurt the pods of {{ $labels.vpa_namespace }}/{{ $labels.vpa_name }}, and was taken back. See that VPA's RolledBack condition.
  - name: podfit-webhook
    rules:
      - alert: PodfitWebhookUnreachable
        expr: absent(podfit_webhook_reachable == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server does not reach the webhook, so new pods get their template's size.
      - alert: PodfitCertificateExpiring
        expr: (podfit_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.job }} expires within a week, and has not been renewed.
  - name: podfit-hpa
    rules:
      - alert: PodfitHpaStalled
        expr: absent(podfit_leader{job="podfit-hpa"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No HPA worker is leading, so its workloads keep their present replicas.
