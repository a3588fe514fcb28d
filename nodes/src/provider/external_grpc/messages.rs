//! The provider's protobuf messages, as far as podfit reads or writes them.
//!
//! Some fields changed their number and type in Cluster Autoscaler 1.34. Both ages are sent, and either is read.

use std::collections::BTreeMap;

use prost::Message;

/// A group's id, or a Kubernetes quantity.
#[derive(Clone, PartialEq, Message)]
pub struct Text {
    #[prost(string, tag = "1")]
    pub text: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Groups {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Group>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Group {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub min: i32,
    #[prost(int32, tag = "3")]
    pub max: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Target {
    #[prost(int32, tag = "1")]
    pub size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resize {
    #[prost(int32, tag = "1")]
    pub delta: i32,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Delete {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<NodeRef>,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeRef {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Instances {
    #[prost(message, repeated, tag = "1")]
    pub instances: Vec<Instance>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Instance {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub status: Option<InstanceStatus>,
}

/// Its state is 1 for running, 2 for creating and 3 for deleting.
#[derive(Clone, PartialEq, Message)]
pub struct InstanceStatus {
    #[prost(int32, tag = "1")]
    pub state: i32,
    #[prost(message, optional, tag = "2")]
    pub error: Option<InstanceError>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InstanceError {
    #[prost(string, tag = "1")]
    pub code: String,
    #[prost(string, tag = "2")]
    pub message: String,
}

/// The two fields are the same on the wire.
#[derive(Clone, PartialEq, Message)]
pub struct Template {
    #[prost(message, optional, tag = "1")]
    pub old_node: Option<Node>,
    #[prost(message, optional, tag = "2")]
    pub node: Option<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<NodeMetadata>,
    #[prost(message, optional, tag = "2")]
    pub spec: Option<NodeSpec>,
    #[prost(message, optional, tag = "3")]
    pub status: Option<NodeStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeMetadata {
    #[prost(btree_map = "string, string", tag = "11")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeSpec {
    #[prost(message, repeated, tag = "5")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Taint {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(string, tag = "3")]
    pub effect: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct NodeStatus {
    #[prost(btree_map = "string, message", tag = "1")]
    pub capacity: BTreeMap<String, Text>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub allocatable: BTreeMap<String, Text>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OptionsRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub defaults: Option<Options>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OptionsReply {
    #[prost(message, optional, tag = "1")]
    pub options: Option<Options>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Options {
    #[prost(double, tag = "1")]
    pub utilization_threshold: f64,
    #[prost(double, tag = "2")]
    pub gpu_utilization_threshold: f64,
    #[prost(message, optional, tag = "3")]
    pub old_unneeded: Option<Nanoseconds>,
    #[prost(message, optional, tag = "4")]
    pub old_unready: Option<Nanoseconds>,
    #[prost(message, optional, tag = "5")]
    pub old_provision: Option<Nanoseconds>,
    #[prost(bool, tag = "6")]
    pub zero_or_max: bool,
    #[prost(bool, tag = "7")]
    pub ignore_daemon_sets: bool,
    #[prost(message, optional, tag = "8")]
    pub unneeded: Option<Seconds>,
    #[prost(message, optional, tag = "9")]
    pub unready: Option<Seconds>,
    #[prost(message, optional, tag = "10")]
    pub provision: Option<Seconds>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Nanoseconds {
    #[prost(int64, tag = "1")]
    pub count: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Seconds {
    #[prost(int64, tag = "1")]
    pub count: i64,
}
