//! A blocking client for any kind of object, as the cluster's administrator.
//!
//! Kinds are spelt as for kubectl (`pods`, `Deployment`, `vpa`) and looked up through discovery.

use std::path::Path;
use std::sync::{Arc, Mutex};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use crate::{Object, lock, runtime, yaml};

/// A refused or failed call. The code is 0 if there was no answer.
#[derive(Debug, Clone, PartialEq)]
pub struct ApiError {
    pub code: u16,
    pub message: String,
}

/// A client that works in one namespace, and on cluster-wide objects.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    namespace: String,
    /// Discovery's resource entries, each with its `apiVersion` added.
    resources: Arc<Mutex<Vec<Value>>>,
}

impl Api {
    /// A client for a kubeconfig file, in the namespace `default`.
    pub fn connect(kubeconfig: &Path) -> Self {
        let file = Kubeconfig::read_from(kubeconfig).expect("a kubeconfig");
        let client = runtime().block_on(async {
            let options = KubeConfigOptions::default();
            let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.expect("a usable kubeconfig");
            config.default_retry = false;
            config.proxy_url = None;
            kube::Client::try_from(config).expect("a client")
        });
        Self { client, namespace: "default".into(), resources: Arc::default() }
    }

    /// The same client in another namespace.
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self.clone() }
    }

    /// The asynchronous client underneath, for use on [`runtime`].
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Any request. `PATCH` is a merge patch; `STRATEGIC` and `APPLY` are the other two kinds of patch.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, ApiError> {
        runtime().block_on(call(&self.client, method, path, body))
    }

    /// The API server's minor version: 34 for Kubernetes 1.34.
    pub fn minor_version(&self) -> u32 {
        let version = self.call("GET", "/version", &Value::Null).expect("the API server's version");
        version["minor"].as_str().and_then(|minor| minor.parse().ok()).expect("a minor version")
    }

    /// The path of a collection (with an empty name), an object, or a subresource (`name/status`).
    #[track_caller]
    pub fn path(&self, kind: &str, name: &str) -> String {
        self.locate(None, kind, &self.namespace, name)
    }

    /// Creates or updates an object by server-side apply.
    pub fn try_apply(&self, object: &Value) -> Result<Value, ApiError> {
        let path = self.locate_object(object, object.name());
        self.call("APPLY", &format!("{path}?fieldManager=testbed&force=true"), object)
    }

    /// [`Self::try_apply`], which must succeed.
    #[track_caller]
    pub fn apply(&self, object: Value) -> Value {
        succeed(self.try_apply(&object), "apply", object["kind"].text(), object.name())
    }

    /// Applies every document of a YAML text.
    #[track_caller]
    pub fn apply_yaml(&self, text: &str) {
        for object in yaml(text) {
            self.apply(object);
        }
    }

    /// Creates an object and returns it as admitted.
    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        succeed(self.call("POST", &self.locate_object(&object, ""), &object), "create", object["kind"].text(), "")
    }

    /// What a new object would be after admission, without storing it.
    pub fn dry_run(&self, object: &Value) -> Result<Value, ApiError> {
        self.call("POST", &format!("{}?dryRun=All", self.locate_object(object, "")), object)
    }

    /// An object, unless it does not exist.
    #[track_caller]
    pub fn try_get(&self, kind: &str, name: &str) -> Option<Value> {
        match self.call("GET", &self.path(kind, name), &Value::Null) {
            Err(ApiError { code: 404, .. }) => None,
            result => Some(succeed(result, "get", kind, name)),
        }
    }

    /// An object that must exist.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        succeed(self.call("GET", &self.path(kind, name), &Value::Null), "get", kind, name)
    }

    /// All objects of a kind.
    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        self.get(kind, "")["items"].items().to_vec()
    }

    /// Merge-patches an object or a subresource: `patch("vpa", "web/status", …)`.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        succeed(self.call("PATCH", &self.path(kind, name), &patch), "patch", kind, name)
    }

    /// Deletes an object.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        succeed(self.call("DELETE", &self.path(kind, name), &Value::Null), "delete", kind, name);
    }

    fn locate_object(&self, object: &Value, name: &str) -> String {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        self.locate(object["apiVersion"].as_str(), object["kind"].text(), namespace, name)
    }

    #[track_caller]
    fn locate(&self, version: Option<&str>, kind: &str, namespace: &str, name: &str) -> String {
        let known = || {
            let resources = lock(&self.resources);
            let in_version = resources.iter().filter(|it| version.is_none_or(|version| it["apiVersion"] == version));
            in_version.into_iter().find(|resource| is_called(resource, kind)).cloned()
        };
        // A kind whose CRD was just applied takes a moment to be served.
        let resource = crate::wait_up_to(crate::seconds(30), &format!("the kind {kind} to be served"), || {
            known().or_else(|| {
                self.discover();
                known()
            })
        });
        let scope = if resource["namespaced"] == true { format!("/namespaces/{namespace}") } else { String::new() };
        let path = format!("{}{scope}/{}/{name}", root(resource["apiVersion"].text()), resource["name"].text());
        path.trim_end_matches('/').to_owned()
    }

    fn discover(&self) {
        let get = |path: &str| self.call("GET", path, &Value::Null).unwrap_or_default();
        let groups = get("/apis");
        let versions = groups["groups"].items().iter().flat_map(|group| group["versions"].items());
        let mut resources = Vec::new();
        for version in ["v1"].into_iter().chain(versions.map(|version| version["groupVersion"].text())) {
            for resource in get(&root(version))["resources"].items() {
                let mut resource = resource.clone();
                resource["apiVersion"] = version.into();
                resources.push(resource);
            }
        }
        resources.retain(|resource| !resource["name"].text().contains('/'));
        *lock(&self.resources) = resources;
    }
}

fn root(version: &str) -> String {
    if version == "v1" { "/api/v1".into() } else { format!("/apis/{version}") }
}

fn is_called(resource: &Value, kind: &str) -> bool {
    let mut names = [&resource["name"], &resource["kind"]].into_iter().chain(resource["shortNames"].items());
    names.any(|name| name.text().eq_ignore_ascii_case(kind))
}

#[track_caller]
fn succeed(result: Result<Value, ApiError>, verb: &str, kind: &str, name: &str) -> Value {
    match result {
        Ok(value) => value,
        Err(ApiError { code, message }) => panic!("cannot {verb} {kind} {name}: {code} {message}"),
    }
}

/// The asynchronous form of [`Api::call`]. An answer that is not JSON comes back as a string.
pub(crate) async fn call(client: &kube::Client, method: &str, path: &str, body: &Value) -> Result<Value, ApiError> {
    let (method, content_type) = match method {
        "PATCH" => ("PATCH", "application/merge-patch+json"),
        "STRATEGIC" => ("PATCH", "application/strategic-merge-patch+json"),
        "APPLY" => ("PATCH", "application/apply-patch+yaml"),
        method => (method, "application/json"),
    };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = http::Request::builder().method(method).uri(path).header("content-type", content_type).body(body);
    match client.request_text(request.expect("a valid method and path")).await {
        Ok(text) => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
        Err(kube::Error::Api(status)) => Err(ApiError { code: status.code, message: status.message }),
        Err(error) => Err(ApiError { code: 0, message: error.to_string() }),
    }
}
