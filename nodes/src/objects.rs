//! Calls on objects as plain JSON, so that an update keeps the fields that podfit does not know.

use std::sync::{Arc, Mutex, PoisonError};

use kube::Client;
use podfit_cluster::watch::{Event, Need, Source, Watch};
use podfit_cluster::{Runtime, cause, status_code};
use serde_json::Value;

/// How often a write is tried while other writers keep changing the object.
pub const TRIES: usize = 5;

/// Sends `body` unless it is null. A PATCH is a merge patch.
pub async fn call(client: &Client, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder().method(method).uri(path).header("content-type", kind).body(body);
    client.request(request.map_err(kube::Error::HttpError)?).await
}

/// `None` if there is no such object.
pub async fn get(client: &Client, path: &str) -> kube::Result<Option<Value>> {
    match call(client, "GET", path, &Value::Null).await {
        Err(error) if status_code(&error) == Some(404) => Ok(None),
        found => found.map(Some),
    }
}

/// Reads an object, edits it, and writes it if that changed it. Returns false if there is no such object.
pub async fn update(client: &Client, path: &str, edit: impl Fn(&mut Value)) -> kube::Result<bool> {
    let mut tries = 1;
    loop {
        let Some(old) = get(client, path).await? else { return Ok(false) };
        let mut new = old.clone();
        edit(&mut new);
        if new == old {
            return Ok(true);
        }
        match call(client, "PUT", path, &new).await {
            Err(error) if status_code(&error) == Some(409) && tries < TRIES => tries += 1,
            written => return written.map(|_| true),
        }
    }
}

/// Sets an annotation, or removes it for `None`.
pub fn annotate(object: &mut Value, key: &str, value: Option<&str>) {
    match (value, object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)) {
        (Some(value), _) => object["metadata"]["annotations"][key] = value.into(),
        (None, Some(annotations)) => drop(annotations.remove(key)),
        (None, None) => {}
    }
}

pub fn explain(error: kube::Error) -> anyhow::Error {
    anyhow::Error::msg(cause(&error))
}

/// One object that may or may not exist, kept current by a watch.
pub struct Watched {
    object: Arc<Mutex<Value>>,
    pub watch: Watch,
}

impl Watched {
    pub fn start<K: kube::Resource<DynamicType = ()>>(runtime: &Runtime, namespace: &str, name: &str) -> Self {
        let object = Arc::<Mutex<Value>>::default();
        let source = Source { fields: Some(format!("metadata.name={name}")), ..Source::of::<K>(Some(namespace)) };
        let (shared, namespace, name) = (object.clone(), namespace.to_owned(), name.to_owned());
        let watch = source.start(runtime, Need::Required, move |event| {
            *shared.lock().unwrap_or_else(PoisonError::into_inner) = match event {
                Event::Apply(raw) => raw.parse().unwrap_or_default(),
                Event::Delete(_) => Value::Null,
                Event::Listed(listed) if !listed.contains(&namespace, &name) => Value::Null,
                Event::Listed(_) | Event::Interrupted => return,
            };
        });
        Self { object, watch }
    }

    /// Null if it does not exist.
    pub fn get(&self) -> Value {
        self.object.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
