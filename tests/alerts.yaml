# For `promtool test rules`: no alert fires on a healthy installation, and each fires on its fault.
rule_files: [../manifests/chart/files/alerts.yaml]
tests:
  - name: healthy, with standbys and a passing failure
    interval: 1m
    input_series:
      - {series: 'podfit_passes_total{job="podfit-recommender", pod="leader"}', values: 0+1x90}
      - {series: 'podfit_passes_total{job="podfit-recommender", pod="standby"}', values: 0x90}
      - {series: 'podfit_passes_total{job="podfit-updater"}', values: 0+1x90}
      - {series: 'vpa_recommender_metric_server_responses{is_error="false"}', values: 0+9x90}
      - {series: 'vpa_recommender_metric_server_responses{is_error="true"}', values: 0+1x90}
      - {series: 'podfit_recommender_writes_total{kind="status", is_error="true"}', values: 0x75 1x15}
      - {series: 'podfit_updater_held_pods{reason="MaintenanceWindow"}', values: 5x90}
      - {series: 'podfit_updater_rollbacks_total{vpa_namespace="shop", vpa_name="web"}', values: 1x90}
      - {series: 'podfit_stale_watches{resource="pods"}', values: 0x77 1x12}
      - {series: podfit_webhook_reachable, values: 1x90}
      - {series: podfit_certificate_expiry_timestamp_seconds, values: 9000000x90}
      - {series: 'podfit_leader{job="podfit-hpa"}', values: 1x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 80m, exp_samples: []}
  - name: everything fails
    interval: 1m
    input_series:
      - {series: 'podfit_passes_total{job="podfit-recommender"}', values: 7x90}
      - {series: 'vpa_recommender_metric_server_responses{is_error="true"}', values: 0+1x90}
      - {series: 'podfit_recommender_writes_total{kind="store", is_error="true"}', values: 0+1x90}
      - {series: 'podfit_updater_held_pods{reason="ReplacementNotSized"}', values: 5x90}
      - {series: 'podfit_updater_rollbacks_total{vpa_namespace="shop", vpa_name="web"}', values: _x70 1x19}
      - {series: 'podfit_stale_watches{resource="pods"}', values: 1x90}
      - {series: podfit_webhook_reachable, values: 0x90}
      - {series: podfit_certificate_expiry_timestamp_seconds, values: 86400x90}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 80m, exp_samples: [{labels: "{}", value: 10}]}
