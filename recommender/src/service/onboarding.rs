//! Keeping the VPAs that the label `podfit.io/auto-vpa` asks for.

use std::collections::BTreeSet;
use std::time::Duration;

use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use podfit_advice::onboarding::{Action, reconcile};
use podfit_api::slim::WORKLOAD_KINDS;
use podfit_api::vpa::Vpa;
use podfit_cluster::{Kind, cause, status_code};
use tokio::time::timeout;

use super::Recommender;

/// After a round, further changes gather for this long. The watch also brings the round's own writes in that time.
const PAUSE: Duration = Duration::from_millis(500);

impl Recommender {
    pub(super) async fn onboard(&self) {
        // Generated VPAs name no recommender, so they are the default one's.
        if self.flags.recommender_name != "default" {
            return std::future::pending().await;
        }
        let mut warned = BTreeSet::new();
        loop {
            let mut namespaces: Vec<Box<str>> = self.cache.read().spaces().map(|(name, _)| name.into()).collect();
            // A round over all namespaces repeats the calls that failed.
            let changes = async {
                loop {
                    for namespace in namespaces.iter().filter(|name| self.flags.scope.contains(name)) {
                        self.onboard_namespace(namespace, &mut warned).await;
                    }
                    tokio::time::sleep(PAUSE).await;
                    namespaces = self.signals.namespaces().await;
                }
            };
            let _ = timeout(self.flags.recommender_interval, changes).await;
        }
    }

    async fn onboard_namespace(&self, namespace: &str, warned: &mut BTreeSet<String>) {
        let workloads = WORKLOAD_KINDS.map(|(kind, ..)| Kind::Workload(kind));
        if self.cache.check([Kind::Namespace, Kind::Vpa].into_iter().chain(workloads)).is_err() {
            return;
        }
        let vpas = Api::<Vpa>::namespaced(self.runtime.client.clone(), namespace);
        let actions = reconcile(self.cache.read().space(namespace));
        for action in actions.into_iter().take_while(|_| self.may_write()) {
            let complaint = match action {
                Action::Warn(message) => Some(message),
                action => {
                    // The cache was behind, and its next change brings another round.
                    let failure =
                        call(&vpas, action).await.err().filter(|it| !matches!(status_code(it), Some(404 | 409)));
                    failure.map(|error| format!("cannot keep the VPAs of namespace {namespace}: {}", cause(&error)))
                }
            };
            if let Some(complaint) = complaint.filter(|complaint| warned.insert(complaint.clone())) {
                tracing::warn!("{complaint}");
            }
        }
    }
}

async fn call(vpas: &Api<Vpa>, action: Action) -> kube::Result<()> {
    match action {
        Action::Create(vpa) => {
            let vpa = serde_json::from_value(vpa).map_err(kube::Error::SerdeError)?;
            vpas.create(&PostParams::default(), &vpa).await.map(drop)
        }
        Action::Update { name, patch } => {
            vpas.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
        }
        Action::Delete { name, uid } => {
            let preconditions = Some(Preconditions { uid, resource_version: None });
            vpas.delete(&name, &DeleteParams { preconditions, ..DeleteParams::default() }).await.map(drop)
        }
        Action::Warn(_) => Ok(()),
    }
}
