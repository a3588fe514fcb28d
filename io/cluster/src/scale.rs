//! The `/scale` subresource of any kind.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use kube::Client;
use kube::core::Request;
use podfit_api::slim::{Owner, Workload};
use podfit_api::vpa::TargetRef;

use crate::{cause, is_object_name, status_code};

/// Why a target's scale cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not a built-in kind, so its reference needs a valid apiVersion and name")]
    Malformed(Owner),
    #[error("the cluster has no kind {kind} in {api_version}; check the spelling, and that its CRD is installed")]
    UnknownKind { kind: String, api_version: String },
    #[error("{0} does not exist or has no /scale subresource; correct the reference, or name the controller under it")]
    Missing(Owner),
    #[error("cannot read the scale of {0}: {1}")]
    Call(Owner, String),
}

impl Error {
    /// Whether the next try may well succeed, so that the last reading is still the best guess.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Call(..))
    }
}

/// Finds where a kind is served, and remembers it.
#[derive(Default)]
pub struct Finder {
    plural_by_kind: Mutex<HashMap<(String, String), String>>,
}

impl Finder {
    /// Reads the target's scale.
    pub async fn read(&self, client: &Client, namespace: &str, target: &TargetRef) -> Result<Workload, Error> {
        let collection = self.collection(client, namespace, target).await?;
        let request = collection.get_subresource("scale", &target.name).map_err(|_| Error::Malformed(target.into()))?;
        client.request(request).await.map_err(|error| match status_code(&error) {
            Some(404) => Error::Missing(target.into()),
            _ => Error::Call(target.into(), cause(&error)),
        })
    }

    /// The builder of requests for objects of the target's kind in a namespace.
    pub async fn collection(&self, client: &Client, namespace: &str, target: &TargetRef) -> Result<Request, Error> {
        let api_version = target.api_version.clone().unwrap_or_default();
        if !is_object_name(&target.name) || !api_version.splitn(2, '/').all(is_object_name) {
            return Err(Error::Malformed(target.into()));
        }
        let key = (api_version.clone(), target.kind.clone());
        let known = self.plurals().get(&key).cloned();
        let plural = match known {
            Some(plural) => plural,
            None => discover(client, &api_version, target).await?,
        };
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let request = Request::new(format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"));
        self.plurals().insert(key, plural);
        Ok(request)
    }

    fn plurals(&self) -> MutexGuard<'_, HashMap<(String, String), String>> {
        self.plural_by_kind.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn discover(client: &Client, api_version: &str, target: &TargetRef) -> Result<String, Error> {
    let listed = match api_version.contains('/') {
        true => client.list_api_group_resources(api_version).await,
        false => client.list_core_api_resources(api_version).await,
    };
    let resources = match listed {
        Ok(list) => list.resources,
        Err(error) if status_code(&error) == Some(404) => Vec::new(),
        Err(error) => return Err(Error::Call(target.into(), cause(&error))),
    };
    let found = resources.into_iter().find(|resource| resource.kind == target.kind && !resource.name.contains('/'));
    let unknown = || Error::UnknownKind { kind: target.kind.clone(), api_version: api_version.into() };
    found.map(|resource| resource.name).ok_or_else(unknown)
}
