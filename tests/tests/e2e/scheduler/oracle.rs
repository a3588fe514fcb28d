//! Where the fit model says yes or no, the real kube-scheduler agrees, node by node.
//!
//! A case is one seeded pod in a seeded cluster. CI runs 300. For more, set `PODFIT_FIT_CASES=5000`; `PODFIT_FIT_SEED`
//! picks other ones.

mod dice;
mod judge;
mod pods;
mod scene;

use std::collections::{BTreeMap, BTreeSet};

use podfit_api::slim::{Pod, PodDetails};
use podfit_scheduling::{Claim, Fit, Request, TemplateNode, WhatIf};
use podfit_world::{Kind, World};
use scene::Scene;
use testbed::*;

const CASES_PER_SCENE: u64 = 10;
/// So many scenes share one control plane.
const SCENES_PER_BATCH: u64 = 30;

type Objects = Vec<(Kind, Value)>;

#[test]
fn the_model_never_disagrees_with_the_scheduler() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let first = setting("PODFIT_FIT_SEED", 0);
    let seeds: Vec<_> = (first..first + setting("PODFIT_FIT_CASES", 300).div_ceil(CASES_PER_SCENE)).collect();
    let mut score = Score::default();
    for batch in seeds.chunks(SCENES_PER_BATCH as usize) {
        run_batch(batch, &mut score);
    }
    eprintln!("{score:#?}");
    assert!(score.disagreements.is_empty(), "the model and the scheduler disagree");
    assert!(score.changed_scenes.len() <= seeds.len() / 5, "too many scenes changed");
    let cases = seeds.len() * CASES_PER_SCENE as usize;
    assert!(score.pods["yes"] > cases / 5 && score.pods["no"] > cases / 5, "the cases are too much alike");
    assert!(score.pods.get("unknown").is_none_or(|unknown| *unknown < cases / 10), "too many answers are unknown");
}

#[derive(Debug, Default)]
struct Score {
    /// The model's answers for whole pods.
    pods: BTreeMap<&'static str, usize>,
    /// Its answers for a pod and one node of the pod's scene, with the kind of rule or cause.
    nodes: BTreeMap<String, usize>,
    disagreements: Vec<String>,
    /// The seeds of the scenes that changed while they were judged, and are left out.
    changed_scenes: Vec<u64>,
}

fn run_batch(seeds: &[u64], score: &mut Score) {
    let cluster = judge::start_cluster();
    scene::create_shared_objects(&cluster);
    let scenes: Vec<_> = seeds.iter().map(|seed| Scene::create(&cluster, *seed, CASES_PER_SCENE)).collect();
    // The model gets the cluster that the scheduler starts from.
    let kinds = [Kind::Namespace, Kind::Node, Kind::Pod].into_iter().chain(Kind::storage());
    let objects: Objects =
        kinds.flat_map(|kind| judge::list(&cluster, kind).into_iter().map(move |object| (kind, object))).collect();

    let nominated = judge::nominated_pods(&cluster);
    let accepted = judge::accepted_nodes(&cluster);
    // Now and then the scheduler clears a nomination. It has then judged that scene's cases on two different clusters.
    let cleared = &nominated - &judge::nominated_pods(&cluster);
    let (changed, scenes): (Vec<_>, Vec<_>) =
        seeds.iter().zip(scenes).partition(|(seed, _)| cleared.iter().any(|pod| pod.starts_with(&format!("s{seed}-"))));
    let scenes: Vec<_> = scenes.into_iter().map(|(_, scene)| scene).collect();
    score.changed_scenes.extend(changed.into_iter().map(|(seed, _)| seed));

    let mut world = world_of(&objects);
    let (partial_world, additions) = hold_back_some(&objects);
    let mut rebuilt = WhatIf::new(&partial_world);
    let cases = || scenes.iter().flat_map(|scene| scene.cases.iter().map(move |case| (scene, case)));
    additions.apply(&mut rebuilt, &cases().map(|(_, case)| pending(&partial_world, case)).collect::<Vec<_>>());

    for (index, (scene, case)) in cases().enumerate() {
        let accepted = &accepted[case.uid()];
        let request = pending(&world, case);
        let view = WhatIf::new(&world);
        score.count(&view, &request, scene);
        score.compare("as it is", &view, &request, scene, case, accepted);
        score.compare(
            "in a view with added pods and nodes",
            &rebuilt,
            &pending(&partial_world, case),
            scene,
            case,
            accepted,
        );

        // The scheduler saw no such pod on a node, which is how things will be once it has been evicted.
        let running = merge(case.clone(), json!({ "spec": { "nodeName": scene.nodes[index % scene.nodes.len()] } }));
        apply(&mut world, Kind::Pod, &running);
        let request = Request::replacing(&world, &parse(&running), &[]);
        score.compare("as a replacement", &WhatIf::new(&world), &request, scene, case, accepted);
        apply(&mut world, Kind::Pod, case);
    }
}

impl Score {
    fn count(&mut self, view: &WhatIf<'_>, request: &Request, scene: &Scene) {
        let answer = match view.place(request) {
            Fit::Yes(_) => "yes",
            Fit::No(_) => "no",
            Fit::Unknown(_) => "unknown",
        };
        *self.pods.entry(answer).or_default() += 1;
        for node in &scene.nodes {
            let answer = match view.fits_on(request, node) {
                Fit::Yes(_) => "yes".into(),
                Fit::No(unfit) => format!("no: {:?}", unfit.rules.keys().next().unwrap()),
                Fit::Unknown(cause) => format!("unknown: {cause:?}"),
            };
            *self.nodes.entry(answer.split('(').next().unwrap().into()).or_default() += 1;
        }
    }

    fn compare(
        &mut self,
        how: &str,
        view: &WhatIf<'_>,
        request: &Request,
        scene: &Scene,
        case: &Value,
        accepted: &BTreeSet<String>,
    ) {
        let anywhere = ("any node", view.place(request), !accepted.is_empty());
        let each = scene.nodes.iter().map(|node| (node.as_str(), view.fits_on(request, node), accepted.contains(node)));
        for (node, fit, scheduler_accepts) in each.chain([anywhere]) {
            let agrees = match &fit {
                Fit::Yes(chosen) => accepted.contains(&**chosen),
                Fit::No(_) => !scheduler_accepts,
                Fit::Unknown(_) => true,
            };
            if !agrees {
                self.disagreements
                    .push(format!("pod {} {how}, on {node}: {fit}; the scheduler accepts {accepted:?}", case.name()));
            }
        }
    }
}

/// The nodes and pods that a world was built without.
#[derive(Default)]
struct Additions {
    nodes: Vec<TemplateNode>,
    pods: Vec<Claim>,
}

impl Additions {
    /// It asks about the requests before the pods come, so that the view has to keep its counts up to date.
    fn apply(self, view: &mut WhatIf<'_>, requests: &[Request]) {
        for node in self.nodes {
            view.add_node(node);
        }
        for request in requests {
            view.place(request);
        }
        for claim in &self.pods {
            view.claim(claim);
        }
    }
}

/// Leaves out every other plain running pod, and the nodes that then have no pod.
fn hold_back_some(objects: &Objects) -> (World, Additions) {
    let mut world = world_of(objects);
    let mut additions = Additions::default();
    for (_, json) in objects.iter().filter(|(kind, _)| *kind == Kind::Pod).step_by(2) {
        let pod = parse(json);
        if pod.node.is_some() && pod.is_live() && json["status"]["containerStatuses"].is_null() {
            world.remove(Kind::Pod, &pod.meta.namespace, &pod.meta.name);
            let request = Request::new(&pod, PodDetails::parse(&pod, &json.to_string()).ok(), &[]);
            additions.pods.push(Claim { request, node: pod.node.clone() });
        }
    }
    let attaches_volumes = |name: &str| world.storage().attachments_on(name).next().is_some();
    let is_empty = |name: &str| world.scheduling().pods_on(name).next().is_none() && !attaches_volumes(name);
    for node in world.nodes().filter(|node| is_empty(&node.meta.name)) {
        let details = world.scheduling().node(&node.meta.name).unwrap().clone();
        let csi = world.storage().csi_node(&node.meta.name).cloned();
        additions.nodes.push(TemplateNode { node: node.clone(), details, csi });
    }
    for template in &additions.nodes {
        world.remove(Kind::Node, "", &template.node.meta.name);
    }
    (world, additions)
}

fn world_of(objects: &Objects) -> World {
    let mut world = World::default();
    for (kind, object) in objects {
        apply(&mut world, *kind, object);
    }
    world
}

fn apply(world: &mut World, kind: Kind, object: &Value) {
    world.apply(podfit_world::Object::parse_detailed(kind, &object.to_string()).unwrap());
}

fn parse(pod: &Value) -> Pod {
    serde_json::from_value(pod.clone()).unwrap()
}

fn pending(world: &World, pod: &Value) -> Request {
    Request::pending(world, &parse(pod))
}
