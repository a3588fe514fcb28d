//! One pod in InPlaceOrRecreate mode, run through the recommender's and the updater's own code.
//!
//! After each sample the recommender may write a status and the updater may resize the pod, which takes effect before
//! the next sample. Usage does not respond: there is no throttling, OOM kill or restart.

use std::collections::HashMap;

use anyhow::Context;
use jiff::Timestamp;
use podfit_advice::{ModelFlags, OutputFlags, Record, VpaView, advise};
use podfit_api::annotations::{BASELINES, Model};
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_api::{ByResource, Resource};
use podfit_model::{MINUTE, UnixTime};
use podfit_sizing::plan::{Facts, Sample, SharedState, Step, VpaState};
use podfit_sizing::{Settings, UpdateSettings};
use podfit_world::{Kind, Object, World};
use serde_json::json;

use super::{Request, Series};

/// The namespace, VPA, pod and container are all called this.
const NAME: &str = "replay";
/// When every history is taken to begin: 2026-01-01.
const START: UnixTime = 1_767_225_600;

/// The request in force at each of the series' samples. The pod starts at the pod minimum.
pub fn requests(
    series: &Series,
    model: Model,
    flags: &ModelFlags,
    output: &OutputFlags,
) -> anyhow::Result<Vec<Request>> {
    let mut flags = flags.clone();
    flags.model = Some(model);
    let mut stage = Stage::new(ByResource::from_fn(|resource| flags.settings().minimum(resource)))?;
    let (mut record, mut settled) = (Record::default(), false);
    let count = (series.interval() / MINUTE).clamp(1, u32::MAX.into()) as u32;
    let old_at = START + stage.update.in_recommendation_bounds_eviction_lifetime_threshold.as_secs() as UnixTime;

    let mut requests = Vec::with_capacity(series.points.len());
    for point in &series.points {
        requests.push(stage.request);
        let at = START + point.at - series.points[0].at;
        let (now, usage) = (Timestamp::from_second(at)?, ByResource::from_fn(|r| point.usage[r].ceil() as i64));
        let reading = podfit_model::Sample { at, usage: ByResource::from_fn(|r| Some(usage[r])), count };

        let view = VpaView::new(&stage.world, &stage.vpa, &flags);
        record.sample(&view, at, |_, _| Some(reading), |_, _| {});
        let advice = advise(&view, &record, output, None, at);
        if let Some(status) = advice.status(&view, now) {
            stage.vpa.status = Some(status);
            stage.vpa.metadata.annotations =
                advice.baselines.annotation().map(|text| [(BASELINES.into(), text)].into());
            settled = false;
        }
        // An old pod that the updater has left alone stays so until the status changes.
        if !settled {
            settled = stage.update(usage.memory, now)? && at >= old_at;
        }
    }
    Ok(requests)
}

/// A cluster of one pod and its VPA.
struct Stage {
    world: World,
    vpa: Vpa,
    request: Request,
    update: UpdateSettings,
}

impl Stage {
    fn new(request: Request) -> anyhow::Result<Self> {
        let spec =
            json!({"targetRef": {"kind": "Pod", "name": NAME}, "updatePolicy": {"updateMode": "InPlaceOrRecreate"}});
        let vpa = json!({"metadata": {"namespace": NAME, "name": NAME}, "spec": spec});
        let mut world = World::default();
        world.apply(Object::parse(Kind::Vpa, &vpa.to_string())?);
        let mut stage = Self { world, vpa: serde_json::from_value(vpa)?, request, update: UpdateSettings::default() };
        stage.resize(request).map(|()| stage)
    }

    fn resize(&mut self, request: Request) -> anyhow::Result<()> {
        let started = Timestamp::from_second(START)?;
        let resources = json!({"requests": ByResource::from_fn(|r| r.spell(r.amount(request[r])))});
        let pod: Pod = serde_json::from_value(json!({
            "metadata": {"namespace": NAME, "name": NAME},
            "spec": {"nodeName": NAME, "containers": [{"name": NAME, "resources": resources}]},
            "status": {
                "phase": "Running",
                "startTime": started,
                "conditions": [{"type": "Ready", "status": "True"}],
                "containerStatuses": [{"name": NAME, "resources": resources, "state": {"running": {"startedAt": started}}}],
            },
        }))?;
        self.world.apply(Object::Pod(pod));
        self.request = request;
        Ok(())
    }

    /// Lets the updater act. Returns whether it found nothing to do.
    fn update(&mut self, memory: i64, now: Timestamp) -> anyhow::Result<bool> {
        let sample = Sample { at: now, memory_by_container: vec![(NAME.into(), Resource::Memory.amount(memory))] };
        let usage = HashMap::from([(NAME.into(), sample)]);
        let facts =
            Facts { now, fleet: &SharedState::default(), usage: &usage, webhook_fault: None, kubernetes_minor: 34 };
        let plan =
            podfit_sizing::plan(&self.world, &self.vpa, VpaState::default(), &Settings::default(), &self.update, facts);
        let (_, step) = plan.steps.first().context("the updater did not see the pod")?;
        if let Step::Resize { resources, .. } = step {
            self.resize(ByResource::from_fn(|r| r.whole(resources[0].request(r))))?;
        }
        Ok(*step == Step::Settled)
    }
}

#[cfg(test)]
mod tests {
    use podfit_model::DAY;

    use super::*;
    use crate::replay::Point;
    use crate::replay::tests::args;

    /// The requests over three days of five-minute samples of `millicores` and 1Gi.
    fn replay(model: Model, millicores: impl Fn(UnixTime) -> f64) -> Vec<Request> {
        let point = |at| Point { at, usage: ByResource { cpu: millicores(at), memory: f64::from(1 << 30) } };
        let series = Series { name: String::new(), points: (0..3 * DAY).step_by(300).map(point).collect() };
        let args = args(&["-"]);
        requests(&series, model, &args.model, &args.rounding).unwrap()
    }

    #[test]
    fn steady_usage_settles_at_upstreams_target() {
        assert_eq!(replay(Model::Histogram, |_| 500.0).last(), Some(&ByResource { cpu: 587, memory: 1_238_659_775 }));
    }

    #[test]
    fn a_request_rests_on_earlier_samples_only() {
        for model in [Model::Histogram, Model::Adaptive] {
            let (steady, burst) =
                (replay(model, |_| 500.0), replay(model, |at| if at < 2 * DAY { 500.0 } else { 5000.0 }));
            assert_eq!(steady[..=576], burst[..=576]);
            assert_eq!(burst[577].cpu > 5000, model == Model::Adaptive);
            assert!(burst.last().unwrap().cpu > 5000);
        }
    }
}
