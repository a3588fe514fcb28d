//! The pods that need room, and how many new nodes of one group would hold them: first fit, largest first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use podfit_api::slim::{ClaimState, PodVolume};
use podfit_api::{Amount, ByResource, Resource};
use podfit_scheduling::{Fit, Request, Rule};
use podfit_world::DetailedPod;

use crate::memory::Trial;
use crate::pass::Pass;
use crate::room::{Room, holds};
use crate::template::Template;

/// A pod that needs room: a Pending one, or a running one whose replacement does.
#[derive(Clone, Copy)]
pub(crate) struct Wish<'a> {
    pub pod: &'a DetailedPod,
    pub needs: ByResource<Amount>,
}

impl<'a> Wish<'a> {
    pub fn new(pod: &'a DetailedPod, pass: &Pass<'_>) -> Self {
        let wish = Self { pod, needs: pod.details.reserved };
        if wish.is_pending() { wish } else { Self { pod, needs: wish.request(pass).needs() } }
    }

    pub fn is_pending(&self) -> bool {
        self.pod.pod.node.is_none()
    }

    /// Made when needed, because a request is a copy of its pod.
    pub fn request(&self, pass: &Pass<'_>) -> Request {
        if self.is_pending() {
            Request::pending(pass.world, &self.pod.pod)
        } else {
            pass.sizes.replacement(&self.pod.pod)
        }
    }

    /// Names its workload, or the pod itself if it has none.
    pub fn workload(&self) -> String {
        let meta = &self.pod.pod.meta;
        let owner = meta.owner.as_ref().map_or_else(|| format!("Pod/{}", meta.name), ToString::to_string);
        format!("{}/{owner}", meta.namespace)
    }

    /// Whether every node gives the two the same answer.
    pub fn is_like(&self, other: &Self) -> bool {
        let (own, theirs) = (self.pod, other.pod);
        self.needs == other.needs
            && self.is_pending()
            && other.is_pending()
            && own.pod.meta.owner == theirs.pod.meta.owner
            && own.pod.meta.namespace == theirs.pod.meta.namespace
            && own.pod.meta.labels == theirs.pod.meta.labels
            && own.pod.traits == theirs.pod.traits
            && own.details.rules == theirs.details.rules
            && own.details.volumes == theirs.details.volumes
    }

    /// Whether a node that has refused it may take it once other pods have been placed.
    pub fn depends_on_others(&self) -> bool {
        !self.pod.details.rules.spread.is_empty() || !self.pod.details.rules.affinity.is_empty()
    }
}

/// What growing one group would do. Wishes are given by their place in the list that was packed.
pub(crate) struct Packing {
    pub group: usize,
    pub nodes: u32,
    pub helped: Vec<usize>,
    /// Those of them that may or may not fit.
    pub on_trial: Vec<usize>,
    /// Why a new node would not help a wish. Wishes that are like the one before them have no entry.
    pub refusals: BTreeMap<usize, String>,
}

impl Packing {
    /// Packs runs of like wishes onto at most `most` new nodes of a group.
    pub fn new(
        group: usize,
        most: u32,
        wishes: &[Wish<'_>],
        room: &Room<'_>,
        trials: &BTreeMap<String, Trial>,
        pass: &Pass<'_>,
    ) -> Option<Self> {
        let template = pass.groups[group].template.as_ref()?;
        let mut packer = Packer {
            packing: Self { group, nodes: 0, helped: Vec::new(), on_trial: Vec::new(), refusals: BTreeMap::new() },
            first: room.slots.len(),
            room: room.clone(),
            tried: trials.keys().cloned().collect(),
            template,
            most,
            pass,
        };
        let indexes: Vec<_> = (0..wishes.len()).collect();
        let mut runs: Vec<_> = indexes.chunk_by(|one, next| wishes[*one].is_like(&wishes[*next])).collect();
        let share =
            |needs: ByResource<Amount>, of: Resource| needs[of].scale(1 << 20, template.room[of].milli().max(1));
        runs.sort_by_key(|run| {
            Reverse(Resource::ALL.map(|of| share(wishes[run[0]].needs, of)).into_iter().sum::<Amount>())
        });
        for run in runs {
            let mut from = packer.first;
            for index in run {
                match packer.place(*index, &wishes[*index], from) {
                    Ok(slot) if !wishes[*index].depends_on_others() => from = slot,
                    Ok(_) => {}
                    Err(why) => {
                        packer.packing.refusals.insert(*index, why);
                        break;
                    }
                }
            }
        }
        packer.packing.helped.sort_unstable();
        Some(packer.packing)
    }
}

struct Packer<'a, 'w, 'p> {
    packing: Packing,
    room: Room<'w>,
    /// The first slot of a new node.
    first: usize,
    tried: BTreeSet<String>,
    template: &'a Template,
    most: u32,
    pass: &'a Pass<'p>,
}

impl Packer<'_, '_, '_> {
    fn place(&mut self, index: usize, wish: &Wish<'_>, from: usize) -> Result<usize, String> {
        self.check_alone(wish)?;
        let request = wish.request(self.pass);
        let slot = match self.room.first_fit(&request, from..self.room.slots.len()) {
            Some(slot) => slot,
            None => self.open_for(index, wish, &request)?,
        };
        self.room.take(slot, request, String::new);
        self.packing.helped.push(index);
        Ok(slot)
    }

    /// The tests that need no other pod or node.
    fn check_alone(&self, wish: &Wish<'_>) -> Result<(), String> {
        let room = self.template.room;
        if !holds(room, wish.needs) {
            let (cpu, memory) = (Resource::Cpu.readable(room.cpu), Resource::Memory.readable(room.memory));
            return Err(format!("its nodes have only {cpu} CPU and {memory} of memory beside their DaemonSets"));
        }
        match wish.pod.pod.traits.placement.untolerated(self.template.node()).next() {
            Some(taint) => Err(Rule::Taint(taint.key.clone()).to_string()),
            None => Ok(()),
        }
    }

    fn open_for(&mut self, index: usize, wish: &Wish<'_>, request: &Request) -> Result<usize, String> {
        let group = self.packing.group;
        if self.packing.nodes >= self.most {
            return Err("it cannot grow far enough in one order".into());
        }
        if self.template.may_be_too_small(wish.needs) && self.packing.nodes + self.pass.groups[group].upcoming() > 0 {
            return Err("its nodes may be too small, which its first node will show".into());
        }
        let name = format!("new-node-{}", self.packing.nodes);
        let slot = self.room.open(&name, self.template, group);
        let refusal = match self.room.view.fits_on(request, &name) {
            Fit::Yes(_) => None,
            Fit::No(unfit) => Some(unfit.rules.keys().map(|rule| self.explain(rule, wish)).collect()),
            Fit::Unknown(_) if wish.is_pending() && self.tried.insert(wish.workload()) => {
                self.packing.on_trial.push(index);
                None
            }
            Fit::Unknown(cause) => Some(format!("podfit cannot tell whether another node would help, because {cause}")),
        };
        if let Some(refusal) = refusal {
            self.room.close();
            return Err(refusal);
        }
        self.packing.nodes += 1;
        Ok(slot)
    }

    /// Adds the labels that a volume asks for, since the remedy is to declare them on a group.
    fn explain(&self, rule: &Rule, wish: &Wish<'_>) -> String {
        let Rule::VolumeLocation(_) = rule else { return rule.to_string() };
        let (storage, namespace) = (self.pass.world.storage(), &wish.pod.pod.meta.namespace);
        let claims = wish.pod.details.volumes.iter().filter_map(PodVolume::claim);
        let volumes = claims.filter_map(|claim| match &storage.claim(namespace, claim)?.state {
            ClaimState::Bound { volume } => storage.volume(volume),
            _ => None,
        });
        let terms: Vec<_> = volumes.flat_map(|volume| volume.node_terms()).map(ToString::to_string).collect();
        if terms.is_empty() { rule.to_string() } else { format!("{rule}; it needs a node with {}", terms.join(" or ")) }
    }
}
