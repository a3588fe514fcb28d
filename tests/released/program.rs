//! A program for release 0.1.0, which must compile and run unchanged: from samples to a recommendation and a plan.

use std::collections::HashMap;

use clap::{Args, FromArgMatches};
use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_api::{ByResource, Resource};
use podfit_model::{DAY, History, MINUTE, Sample};
use podfit_recommender::advice::advise;
use podfit_recommender::flags::{ModelFlags, OutputFlags};
use podfit_recommender::record::Record;
use podfit_recommender::subject::Subject;
use podfit_sizing::plan::{Facts, Fleet, Ledger, Step};
use podfit_sizing::{Settings, UpdateSettings, admit, plan};
use podfit_world::{Kind, Object, Space, World};
use serde_json::json;

const START: i64 = 1_767_225_600;

fn defaults<Flags: Args + FromArgMatches>() -> Result<Flags, clap::Error> {
    Flags::from_arg_matches(&Flags::augment_args(clap::Command::new("")).get_matches_from([""]))
}

#[test]
fn a_program_for_the_first_release_still_recommends_and_plans() -> anyhow::Result<()> {
    let metadata = json!({"namespace": "shop", "name": "web"});
    let resources = json!({"requests": {"cpu": "100m", "memory": "100Mi"}});
    let (started, ready) = ("2026-01-01T00:00:00Z", json!({"type": "Ready", "status": "True"}));
    let status = json!({"name": "app", "resources": resources, "state": {"running": {"startedAt": started}}});
    let pod = json!({
        "metadata": metadata,
        "spec": {"nodeName": "node", "containers": [{"name": "app", "resources": resources}]},
        "status": {"phase": "Running", "startTime": started, "conditions": [ready], "containerStatuses": [status]},
    });
    let spec = json!({"targetRef": {"kind": "Pod", "name": "web"}, "updatePolicy": {"updateMode": "InPlace"}});
    let mut world = World::default();
    world.apply(Object::parse(Kind::Pod, &pod.to_string())?);
    world.apply(Object::parse(Kind::Vpa, &json!({"metadata": metadata, "spec": spec}).to_string())?);
    let (pod, space): (Pod, &Space) = (serde_json::from_value(pod)?, world.space("shop"));
    let mut vpa = space.vpa_for(&pod).expect("the pod's VPA").as_ref().clone();
    assert_eq!(pod.lasting().count(), 1);

    let (model, output, mut record) = (defaults::<ModelFlags>()?, defaults::<OutputFlags>()?, Record::default());
    let (subject, usage) = (Subject::new(&world, &vpa, &model), ByResource { cpu: Some(500), memory: Some(1 << 30) });
    for at in (START..=START + DAY).step_by(MINUTE as usize) {
        record.sample(&subject, at, |_, _| Some(Sample { at, usage, count: 1 }), |_, _| {});
    }
    let now = Timestamp::from_second(START + DAY)?;
    vpa.status = advise(&subject, &record, &output, None, START + DAY).status(&subject, now);
    let history = record.get("app").expect("a history");
    assert_eq!(&History::decode(&history.encode())?, history);

    let settings = Settings::default();
    let admission = admit(&world, &vpa, &pod, &settings, now);
    assert_eq!(admission.resources[0].1.request(Resource::Cpu), Resource::Cpu.amount(587));
    let (fleet, usage) = (&Fleet::default(), &HashMap::new());
    let facts = Facts { now, fleet, usage, webhook_fault: None, kubernetes_minor: 34 };
    let plan = plan(&world, &vpa, Ledger::default(), &settings, &UpdateSettings::default(), facts);
    assert!(matches!(plan.steps[0].1, Step::Resize { .. }));
    Ok(())
}
