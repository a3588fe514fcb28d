//! A provider behind Cluster Autoscaler's `externalgrpc` contract.

mod channel;
mod messages;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use podfit_api::Quantity;
use podfit_node_groups::{Group, GroupOptions, Instance, InstanceState, Removal, Settings, Shape};
use serde::Deserialize;
use serde_json::Value;

use self::channel::Channel;
use self::messages::{Delete, Nanoseconds, NodeRef, Options, OptionsReply, OptionsRequest, Resize, Seconds, Text};
use super::Provider;
use crate::flags::Flags;
use crate::mirror::Mirror;

const GROUPS_AT_ONCE: usize = 16;

pub struct ExternalGrpc {
    channel: Channel,
    mirror: Mirror,
    defaults: Options,
}

impl ExternalGrpc {
    pub fn new(flags: &Flags, mirror: Mirror) -> Result<Self> {
        let file =
            flags.cloud_config.as_ref().context("externalgrpc needs --cloud-config, a YAML file with its address")?;
        let channel = Channel::new(file).with_context(|| format!("cannot use {}", file.display()))?;
        Ok(Self { channel, mirror, defaults: default_options(&flags.settings()) })
    }

    async fn target(&self, id: &str) -> Result<u32> {
        let target: messages::Target = self.channel.call("NodeGroupTargetSize", Text { text: id.into() }).await?;
        target.size.try_into().context("its target is negative")
    }

    async fn instances(&self, id: &str) -> Result<Vec<Instance>> {
        let found: messages::Instances = self.channel.call("NodeGroupNodes", Text { text: id.into() }).await?;
        Ok(found.instances.into_iter().map(instance).collect())
    }

    async fn read(&self, group: &messages::Group) -> Result<Group> {
        let (id, defaults) = (group.id.clone(), Some(self.defaults.clone()));
        let (target, instances, template, options) = tokio::join!(
            self.target(&id),
            self.instances(&id),
            self.channel.call_optional("NodeGroupTemplateNodeInfo", Text { text: id.clone() }),
            self.channel.call_optional("NodeGroupGetOptions", OptionsRequest { id: id.clone(), defaults }),
        );
        let own = options?.and_then(|reply: OptionsReply| reply.options);
        let is_atomic = own.as_ref().is_some_and(|own| own.zero_or_max);
        let unsupported = is_atomic.then(|| "it asks for zeroOrMaxNodeScaling, which podfit does not have".to_owned());
        Ok(Group {
            min: group.min.try_into().context("its minimum is negative")?,
            max: group.max.try_into().context("its maximum is negative")?,
            target: target?,
            instances: instances?,
            // A group that has had nodes needs no template.
            declared: template.ok().flatten().and_then(shape),
            options: own.map(|own| group_options(&own, &self.defaults)).unwrap_or_default(),
            cannot_grow: unsupported.clone(),
            cannot_shrink: unsupported,
            id,
            ..Group::default()
        })
    }

    fn node_ref(&self, removal: &Removal) -> NodeRef {
        let (cluster, provider_id) = (self.mirror.read(), removal.instance.clone());
        let Some(name) = removal.node.clone() else {
            let reason = ("k8s.io/cluster-autoscaler/fake-node-reason".into(), removal.cause.name().into());
            return NodeRef {
                name: provider_id.clone(),
                provider_id,
                annotations: [reason].into(),
                ..NodeRef::default()
            };
        };
        let labels = cluster.world.node(&name).into_iter().flat_map(|node| node.meta.labels.iter());
        let labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
        NodeRef { annotations: cluster.node_facts(&name).annotations.clone(), provider_id, name, labels }
    }
}

impl Provider for ExternalGrpc {
    async fn groups(&self) -> Result<Vec<Group>> {
        self.channel.call::<()>("Refresh", ()).await?;
        let found: messages::Groups = self.channel.call("NodeGroups", ()).await?;
        let read = async |group: &messages::Group| {
            self.read(group).await.unwrap_or_else(|error| Group::broken(group.id.clone(), format!("{error:#}")))
        };
        Ok(stream::iter(&found.groups).map(read).buffered(GROUPS_AT_ONCE).collect().await)
    }

    async fn resize(&self, id: &str, from: u32, to: u32) -> Result<bool> {
        if self.target(id).await? != from {
            return Ok(false);
        }
        let method = if to > from { "NodeGroupIncreaseSize" } else { "NodeGroupDecreaseTargetSize" };
        let delta = (i64::from(to) - i64::from(from)).try_into()?;
        self.channel.call::<()>(method, Resize { delta, id: id.into() }).await.map(|()| true)
    }

    async fn remove(&self, id: &str, removals: &[Removal]) -> Result<()> {
        // To delete an instance twice could lower the target twice.
        let instances = self.instances(id).await?;
        let is_live = |id: &str| instances.iter().any(|it| it.id == id && it.state != InstanceState::Deleting);
        let nodes: Vec<_> = removals.iter().filter(|it| is_live(&it.instance)).map(|it| self.node_ref(it)).collect();
        if nodes.is_empty() {
            return Ok(());
        }
        self.channel.call("NodeGroupDeleteNodes", Delete { nodes, id: id.into() }).await
    }

    async fn close(&self) {
        if let Err(error) = self.channel.call_optional::<()>("Cleanup", ()).await {
            tracing::warn!("{error:#}");
        }
    }
}

fn instance(messages::Instance { id, status }: messages::Instance) -> Instance {
    let status = status.unwrap_or_default();
    let state = match (status.state, status.error.filter(|error| !error.code.is_empty())) {
        (3, _) => InstanceState::Deleting,
        (1 | 2, Some(error)) => InstanceState::Failed(format!("{}: {}", error.code, error.message)),
        (1, None) => InstanceState::Running,
        _ => InstanceState::Creating,
    };
    Instance { provider_id: Some(id.clone()), id, state, ..Instance::default() }
}

fn shape(template: messages::Template) -> Option<Shape> {
    let node = template.node.filter(|node| node.status.is_some()).or(template.old_node)?;
    let quantities = |list: BTreeMap<String, Text>| -> BTreeMap<_, _> {
        list.into_iter()
            .filter_map(|(name, it)| Some((name, Quantity::deserialize(Value::from(it.text)).ok()?)))
            .collect()
    };
    let status = node.status?;
    let (capacity, allocatable) = (quantities(status.capacity), quantities(status.allocatable));
    let mut labels = node.metadata.unwrap_or_default().labels;
    labels.remove("kubernetes.io/hostname");
    let spell = |taint: messages::Taint| {
        let taint = podfit_api::need::parse_taint(&format!("{}={}:{}", taint.key, taint.value, taint.effect));
        taint.as_ref().map(podfit_api::need::spell_taint)
    };
    Some(Shape {
        labels,
        taints: node.spec.unwrap_or_default().taints.into_iter().filter_map(spell).collect(),
        allocatable: if allocatable.is_empty() { capacity.clone() } else { allocatable },
        capacity,
    })
}

fn default_options(settings: &Settings) -> Options {
    let old = |time: Duration| Some(Nanoseconds { count: time.as_nanos().try_into().unwrap_or(i64::MAX) });
    let new = |time: Duration| Some(Seconds { count: time.as_secs().try_into().unwrap_or(i64::MAX) });
    Options {
        utilization_threshold: settings.scale_down_utilization_threshold,
        gpu_utilization_threshold: settings.scale_down_gpu_utilization_threshold,
        ignore_daemon_sets: settings.ignore_daemonsets_utilization,
        zero_or_max: false,
        old_unneeded: old(settings.scale_down_unneeded_time),
        old_unready: old(settings.scale_down_unready_time),
        old_provision: old(settings.max_node_provision_time),
        unneeded: new(settings.scale_down_unneeded_time),
        unready: new(settings.scale_down_unready_time),
        provision: new(settings.max_node_provision_time),
    }
}

/// Of a time's two ages, the one that differs from what was sent counts. If neither comes back, the flag does.
fn group_options(own: &Options, sent: &Options) -> GroupOptions {
    let time = |of: fn(&Options) -> (&Option<Seconds>, &Option<Nanoseconds>)| {
        let ((new, old), (sent_new, sent_old)) = (of(own), of(sent));
        let new = new.as_ref().filter(|_| new != sent_new).and_then(|it| it.count.try_into().ok());
        let old = old.as_ref().filter(|_| old != sent_old).and_then(|it| it.count.try_into().ok());
        new.map(Duration::from_secs).or(old.map(Duration::from_nanos))
    };
    GroupOptions {
        utilization_threshold: Some(own.utilization_threshold),
        gpu_utilization_threshold: Some(own.gpu_utilization_threshold),
        unneeded_time: time(|it| (&it.unneeded, &it.old_unneeded)),
        unready_time: time(|it| (&it.unready, &it.old_unready)),
        provision_time: time(|it| (&it.provision, &it.old_provision)).filter(|time| !time.is_zero()),
        startup_time: None,
        ignore_daemon_sets: Some(own.ignore_daemon_sets),
    }
}
