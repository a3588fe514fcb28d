//! ScaledJobs.

use super::source::Source;
use super::*;

#[test]
fn a_scaled_job_drains_a_queue_within_its_maximum() {
    const ITEMS: usize = 7;
    let (ns, source) = (Namespace::new("sj-drain"), Source::start());
    let queue = |items: usize| source.set_series("queue", &[&(10 * items).to_string()]);
    queue(ITEMS);
    ns.apply(json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledJob", "metadata": {"name": "work"}, "spec": {
        "pollingInterval": 1,
        "maxReplicaCount": 3,
        "successfulJobsHistoryLimit": 2,
        "jobTargetRef": {"template": {"spec": {"containers": [container("app", "10m", "")]}}},
        "triggers": [source.trigger("queue")],
    }}));
    let worker = direct_worker(&ns, &[]);
    wait_condition(&ns, "sj", "work", "Ready", "add the namespace to the chart's hpa.jobNamespaces");
    ns.cluster.install_rbac(&[&format!("hpa.jobNamespaces={{{}}}", ns.name)]);

    // Each Job holds one item, which stays in the queue until the Job is done with it.
    let unfinished = || Vec::from_iter(ns.list("jobs").into_iter().filter(|job| !job.is("Complete")));
    let mut left = ITEMS;
    while left > 0 {
        wait_eq("unfinished Jobs", left.min(3), || unfinished().len());
        source.wait_requests("queue", 2);
        let batch = unfinished();
        assert_eq!(batch.len(), left.min(3));
        left -= batch.len();
        queue(left);
        for job in &batch {
            ns.script(job.name()).finish();
        }
        wait("the batch to end", || unfinished().iter().all(|job| batch.iter().all(|old| old.uid() != job.uid())));
    }

    wait_condition(&ns, "sj", "work", "Active", "False ScalerNotActive");
    wait_eq("Jobs kept", 2, || ns.list("jobs").len());
    assert_eq!(worker.metric("podfit_hpa_jobs_started_total", &[]), ITEMS as f64);
}
