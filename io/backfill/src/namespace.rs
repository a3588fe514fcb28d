//! Reading many workloads of one namespace at once. The number of queries does not depend on how many there are.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, ensure};
use podfit_advice::{EarlierUsage, Record, VpaView};
use podfit_model::{Sample, UnixTime};
use regex::RegexSetBuilder;

use crate::pods::Target;
use crate::reader::Backfill;
use crate::steps::Steps;

/// Room for the name patterns of about 50,000 workloads.
const MAX_PATTERN_BYTES: usize = 512 << 20;

impl Backfill {
    /// For each of these VPAs of one namespace, the record that a recommender would hold if it began to serve the VPA at
    /// `now`: the usage from Prometheus, and the OOM kills that the pods show. The VPAs need not exist in the cluster.
    pub async fn records(&self, views: &[VpaView<'_>], now: UnixTime) -> anyhow::Result<Vec<Record>> {
        let mut records: Vec<_> = views.iter().map(|_| Record::default()).collect();
        let (mut targets, mut gathered) = (Vec::new(), Vec::new());
        for (view, record) in views.iter().zip(&mut records) {
            record.review(view, now, |_, _, _| {});
            if let Some((target, earlier)) = Target::of(view).zip(EarlierUsage::new(view, record)) {
                targets.push(target);
                gathered.push((record, earlier));
            }
        }
        let range = self.missing_range(&Record::default(), now);
        let range = range.context("--history-length must be longer than --history-resolution")?;
        self.read_many(&targets, range, |index, name, pod, sample| gathered[index].1.add(name, pod, sample)).await?;
        for (record, earlier) in gathered {
            record.add_earlier_usage(earlier, now);
        }
        Ok(records)
    }

    /// Like [`read`](Self::read), for targets of one namespace. `each` also gets the index of the target.
    pub async fn read_many(
        &self,
        targets: &[Target],
        (start, end): (UnixTime, UnixTime),
        mut each: impl FnMut(usize, &str, &str, Sample),
    ) -> anyhow::Result<()> {
        let Some(Target { namespace, pattern, .. }) = targets.first() else { return Ok(()) };
        ensure!(targets.iter().all(|target| target.namespace == *namespace), "the targets are in several namespaces");
        let server = self.server()?;

        let anchored = targets.iter().map(|target| format!("^(?:{})$", target.pattern));
        let by_name = RegexSetBuilder::new(anchored).size_limit(MAX_PATTERN_BYTES).build()?;
        let labels = self.pod_labels(&server, namespace, (start, end)).await?;
        let mut by_label = HashMap::<&str, Vec<usize>>::new();
        for (index, target) in targets.iter().enumerate() {
            self.selected(target, &labels).for_each(|pod| by_label.entry(pod).or_default().push(index));
        }
        let mut targets_by_pod = HashMap::<String, BTreeSet<usize>>::new();
        let targets_of = |pod: &String| {
            by_name.matches(pod).into_iter().chain(by_label.get(pod.as_str()).into_iter().flatten().copied()).collect()
        };
        let pods = if targets.len() == 1 && by_label.is_empty() { pattern } else { ".+" };

        // Each target is read with the first schema that has any of its pods.
        let mut unread: BTreeSet<_> = (0..targets.len()).collect();
        for schema in self.flags.schemas() {
            let mut found = BTreeSet::new();
            for steps in Steps::covering(start, end, self.step()) {
                for ((container, pod), points) in self.points(&server, &schema, namespace, pods, steps).await? {
                    let owners = targets_by_pod.entry(pod.clone()).or_insert_with_key(targets_of);
                    for &index in owners.intersection(&unread) {
                        found.insert(index);
                        for (at, point) in &points {
                            each(index, &container, &pod, point.sample(*at, steps.length));
                        }
                    }
                }
            }
            unread = &unread - &found;
            if unread.is_empty() {
                break;
            }
        }
        Ok(())
    }
}
