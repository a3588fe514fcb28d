//! Quantities by resource name, as a VPA has them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Amount, ByResource, Quantity, Resource};

/// Quantities by resource name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceList {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
    /// Resources that podfit does not size.
    #[serde(flatten)]
    pub other: BTreeMap<String, Quantity>,
}

impl ResourceList {
    pub fn quantity(&self, resource: Resource) -> Option<&Quantity> {
        ByResource { cpu: &self.cpu, memory: &self.memory }[resource].as_ref()
    }

    pub fn get(&self, resource: Resource) -> Option<Amount> {
        self.quantity(resource).map(Quantity::amount)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl From<ByResource<Option<Amount>>> for ResourceList {
    fn from(amounts: ByResource<Option<Amount>>) -> Self {
        let ByResource { cpu, memory } = ByResource::from_fn(|r| amounts[r].map(|amount| Quantity::new(r, amount)));
        Self { cpu, memory, other: BTreeMap::new() }
    }
}

impl JsonSchema for ResourceList {
    fn schema_name() -> Cow<'static, str> {
        "ResourceList".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "additionalProperties": Quantity::json_schema(generator) })
    }
}
