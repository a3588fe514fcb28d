# What releases have published. `e2e release::promises` fails if one of these names is gone. Never remove one.
flags:
  podfit-recommender: >-
    --address --checkpoints-gc-interval --checkpoints-timeout --confidence-interval-cpu
    --confidence-interval-memory --container-name-label --container-namespace-label --container-pod-name-label
    --container-recommendation-max-allowed-cpu --container-recommendation-max-allowed-memory
    --cpu-histogram-decay-half-life --cpu-integer-post-processor-enabled --data-dir --dry-run
    --external-metrics-cpu-metric --external-metrics-memory-metric --feature-gates --help --history-cpu-metric
    --history-length --history-memory-metric --history-resolution --humanize-memory
    --ignored-vpa-object-namespaces --kube-api-burst --kube-api-qps --kubeconfig --leader-elect
    --leader-elect-lease-duration --leader-elect-renew-deadline --leader-elect-resource-name
    --leader-elect-resource-namespace --leader-elect-retry-period --memory-aggregation-interval
    --memory-aggregation-interval-count --memory-histogram-decay-half-life --metric-for-pod-labels --model
    --oom-bump-up-ratio --oom-min-bump-up-bytes --password --pod-label-prefix --pod-name-label
    --pod-namespace-label --pod-recommendation-min-cpu-millicores --pod-recommendation-min-memory-mb
    --prometheus-address --prometheus-bearer-token --prometheus-bearer-token-file --prometheus-ca-file
    --prometheus-cadvisor-job-name --prometheus-cert-file --prometheus-insecure --prometheus-key-file
    --prometheus-query-timeout --recommendation-lower-bound-cpu-percentile
    --recommendation-lower-bound-memory-percentile --recommendation-margin-fraction
    --recommendation-upper-bound-cpu-percentile --recommendation-upper-bound-memory-percentile
    --recommender-interval --recommender-name --round-cpu-millicores --round-memory-bytes --storage
    --target-cpu-percentile --target-memory-percentile --update-worker-count --use-external-metrics --username
    --v --version --vpa-object-namespace
  podfit-updater: >-
    --address --admission-controller-status-lease-name --admission-controller-status-lease-namespace
    --admission-controller-status-lease-timeout --dry-run --evict-after-oom-threshold --eviction-rate-burst
    --eviction-rate-limit --eviction-tolerance --feature-gates --help --ignored-vpa-object-namespaces
    --in-place-skip-disruption-budget --in-recommendation-bounds-eviction-lifetime-threshold --kube-api-burst
    --kube-api-qps --kubeconfig --largest-node-cpu --largest-node-memory --leader-elect
    --leader-elect-lease-duration --leader-elect-renew-deadline --leader-elect-resource-name
    --leader-elect-resource-namespace --leader-elect-retry-period --min-replicas --pod-update-threshold
    --updater-interval --use-admission-controller-status --v --version --vpa-object-namespace
  podfit-webhook: >-
    --address --bind-address --client-ca-file --feature-gates --help --ignored-vpa-object-namespaces
    --kube-api-burst --kube-api-qps --kubeconfig --largest-node-cpu --largest-node-memory
    --max-allowed-cpu-boost --min-tls-version --port --register-by-url --register-webhook --status-lease-name
    --status-lease-namespace --status-lease-update-interval --tls-cert-file --tls-ciphers --tls-lifetime
    --tls-private-key --tls-secret --v --version --vpa-object-namespace --webhook-address
    --webhook-failure-policy-fail --webhook-labels --webhook-port --webhook-service --webhook-timeout-seconds
  podfit-hpa: >-
    --adapter-service --address --allow-link-local-triggers --bind-address --dry-run --help
    --horizontal-pod-autoscaler-cpu-initialization-period --horizontal-pod-autoscaler-downscale-stabilization
    --horizontal-pod-autoscaler-initial-readiness-delay --horizontal-pod-autoscaler-sync-period
    --horizontal-pod-autoscaler-tolerance --hpa-controller --ignored-vpa-object-namespaces --kube-api-burst
    --kube-api-qps --kubeconfig --leader-elect --leader-elect-lease-duration --leader-elect-renew-deadline
    --leader-elect-resource-name --leader-elect-resource-namespace --leader-elect-retry-period --port
    --scaled-object-mode --tls-secret --v --version --vpa-object-namespace
  kubectl-podfit get: >-
    --all-namespaces --context --help --kubeconfig --namespace --no-headers --output --request-timeout
    --selector
  kubectl-podfit explain: >-
    --all-namespaces --container --context --evict-after-oom-threshold --eviction-rate-burst
    --eviction-rate-limit --eviction-tolerance --help --in-place-skip-disruption-budget
    --in-recommendation-bounds-eviction-lifetime-threshold --kubeconfig --largest-node-cpu --largest-node-memory
    --min-replicas --namespace --pod-update-threshold --request-timeout
  kubectl-podfit doctor: >-
    --all-namespaces --context --help --kubeconfig --namespace --output --request-timeout
  kubectl-podfit suggest: >-
    --all-namespaces --context --help --kubeconfig --namespace --output --request-timeout --resources --selector
  kubectl-podfit report: >-
    --all-namespaces --context --cpu-price --currency --help --kubeconfig --memory-price --namespace --out
    --request-timeout --selector
  kubectl-podfit replay: >-
    --all-namespaces --confidence-interval-cpu --confidence-interval-memory --container --container-name-label
    --container-namespace-label --container-pod-name-label --container-recommendation-max-allowed-cpu
    --container-recommendation-max-allowed-memory --context --cpu-histogram-decay-half-life
    --cpu-integer-post-processor-enabled --help --history-cpu-metric --history-length --history-memory-metric
    --history-resolution --humanize-memory --kubeconfig --memory-aggregation-interval
    --memory-aggregation-interval-count --memory-histogram-decay-half-life --metric-for-pod-labels --model
    --namespace --oom-bump-up-ratio --oom-min-bump-up-bytes --output --password --plot --pod-label-prefix
    --pod-name-label --pod-namespace-label --pod-recommendation-min-cpu-millicores
    --pod-recommendation-min-memory-mb --prometheus --prometheus-bearer-token --prometheus-bearer-token-file
    --prometheus-ca-file --prometheus-cadvisor-job-name --prometheus-cert-file --prometheus-insecure
    --prometheus-key-file --prometheus-query-timeout --recommendation-lower-bound-cpu-percentile
    --recommendation-lower-bound-memory-percentile --recommendation-margin-fraction
    --recommendation-upper-bound-cpu-percentile --recommendation-upper-bound-memory-percentile --request-timeout
    --round-cpu-millicores --round-memory-bytes --selector --target-cpu-percentile --target-memory-percentile
    --username --warm-up
# Metrics, annotations, condition types, and the reasons of conditions and events.
words: >-
  AbleToScale AdmissionReview AllAlpha AlwaysAllow AmbiguousSelector AnotherVpaWins AverageValue
  AwaitingOtherController AwaitingReplacement BestEffort CannotResize CheckpointStatus
  ClusterTriggerAuthentication ConfigDeprecated ConfigUnsupported ContainerResource CronJob
  CrossNamespacePodAffinity DaemonSet DesiredWithinRange DoesNotExist EvictedPod EvictionError EvictionFailed
  EvictionRequirements EvictionsPaused ExternalMetricValueList FailedComputeMetricsReplicas
  FailedGetContainerResourceMetric FailedGetExternalMetric FailedGetObjectMetric FailedGetPodsMetric
  FailedGetResourceMetric FailedGetScale FailedRescale FailedUpdateScale FallbackExists FetchingHistory
  FieldValueInvalid FloorRaised FollowingLoad GarbageCollect HPAActive HistoryPending HorizontalPodAutoscaler
  IdleAtMinReplicas InPlace InPlaceOrRecreate InPlaceResizeSkipped InPlaceUpdateError InvalidAnnotation
  InvalidBehavior InvalidMetricSourceType InvalidSelector InvalidVpa KilledAtCap LimitIsFixed LimitRange
  LimitRangeMax LoadMetrics LowConfidence MaintainCheckpoints MaintenanceWindow MemoryInUse MetricsUnavailable
  MinReplicas MissingRequest NeverEvicted NoFallbackFound NoFreshUsage NoPodsMatched NoRecentUsage NoRoom
  NoSamples NoSchedule NoVpa NodeSize NotBestEffort NotIn NotInPlace NotTerminating NothingControlled OOMKilled
  OOMSeconds OnFailure OrderedReady OtherControllerActive OutOfMemory PartialTriggerError PodDisruptionBudget
  PreferNoSchedule PressingOnMaxReplicas PriorityClass PrometheusFailed RateLimited ReadyForNewScale RecentOomKill
  RecommendationProvided ReplacementNotSized ReplacementRefused ReplicaSet ReplicationController RequestHeld
  RequestsOnly ResizeDeferred ResizeFailed ResizeRestarts ResizedPod ResourceList ResourceQuota RestartContainer
  ScaleDownLimit ScaleDownStabilized ScaleUpLimit ScaleUpStabilized ScaledHorizontally ScaledJob
  ScaledJobCheckFailed ScaledObject ScaledObjectCheckFailed ScalerActive ScalerCooldown ScalerNotActive
  ScalingActive ScalingDisabled ScalingLimited SelectorRequired ShortHistory StatefulSet SucceededGetScale
  SucceededRescale SuccessfulRescale TooFewReady TooFewReplicas TooLarge TooManyReplicas TooSlow
  TriggerAuthentication TriggerError TriggerIgnored UnknownState UpdateHeld ValidMetricFound VerticalPodAutoscaler
  VerticalPodAutoscalerCheckpoint VpaStatus WebhookUnavailable podfit.io/histogram-targets podfit.io/history
  podfit.io/observe-for podfit.io/original-resources podfit.io/probed podfit.io/refused-resize
  podfit.io/require-vpa podfit.io/settings podfit.io/skip-webhook podfit.io/unverified-resize
  podfit.io/updater-state podfit_admission_refusals podfit_certificate_expiry_timestamp_seconds
  podfit_container_request podfit_hpa_desired_replicas podfit_hpa_jobs_started podfit_hpa_rescales
  podfit_hpa_sync_seconds podfit_hpa_warnings podfit_leader podfit_passes podfit_recommendation_lower_bound
  podfit_recommendation_target podfit_recommendation_uncapped_target podfit_recommendation_upper_bound
  podfit_recommender_oom_kills podfit_recommender_writes podfit_updater_actions podfit_updater_held_pods
  podfit_updater_holds podfit_webhook_reachable vpa_name vpa_namespace
  vpa_quality_usage_sample_missing_recommendation_count vpa_recommender_aggregate_container_states_count
  vpa_recommender_vpa_objects_count vpa_updater_controlled_pods_total vpa_updater_execution_latency_seconds
  vpa_updater_in_place_infeasible_skip_pods
replayKeys: >-
  /median_reserved_ratio /median_reserved_ratio/cpu /median_reserved_ratio/memory /models /models/adaptive
  /models/adaptive/cpu_reserved_core_hours /models/adaptive/cpu_samples_above_request_percent
  /models/adaptive/cpu_unserved_percent /models/adaptive/memory_days_above_request_percent
  /models/adaptive/memory_reserved_gib_hours /models/adaptive/resizes_per_day /models/histogram
  /models/histogram/cpu_reserved_core_hours /models/histogram/cpu_samples_above_request_percent
  /models/histogram/cpu_unserved_percent /models/histogram/memory_days_above_request_percent
  /models/histogram/memory_reserved_gib_hours /models/histogram/resizes_per_day /series /series/0/models
  /series/0/models/adaptive /series/0/models/adaptive/cpu_reserved_core_hours
  /series/0/models/adaptive/cpu_samples_above_request_percent /series/0/models/adaptive/cpu_unserved_percent
  /series/0/models/adaptive/memory_days_above_request_percent /series/0/models/adaptive/memory_reserved_gib_hours
  /series/0/models/adaptive/resizes_per_day /series/0/models/histogram
  /series/0/models/histogram/cpu_reserved_core_hours /series/0/models/histogram/cpu_samples_above_request_percent
  /series/0/models/histogram/cpu_unserved_percent /series/0/models/histogram/memory_days_above_request_percent
  /series/0/models/histogram/memory_reserved_gib_hours /series/0/models/histogram/resizes_per_day /series/0/name
