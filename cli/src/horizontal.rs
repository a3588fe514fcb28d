//! HPAs, ScaledObjects and ScaledJobs, as their statuses describe them.

pub mod servable;
mod summary;

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler as Hpa;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use podfit_api::Selector;
use podfit_api::keda::{ScaledJob, ScaledObject};
use podfit_api::slim::Owner;
use podfit_cluster::watch::Source;
use serde::de::DeserializeOwned;

pub use self::summary::Summary;
use crate::connection::{Connection, Failure};
use crate::reference::Reference;

pub enum Autoscaler {
    Hpa(Box<Hpa>),
    /// With the HPA that was generated for it, unless it is scaled directly.
    ScaledObject(Box<ScaledObject>, Option<Box<Hpa>>),
    ScaledJob(Box<ScaledJob>),
}

#[derive(Default)]
pub struct Autoscalers {
    /// By namespace and name.
    pub all: Vec<Autoscaler>,
    /// Objects whose spec podfit cannot read, each as its name and the cause.
    pub unreadable: Vec<(String, String)>,
    pub gaps: Vec<Failure>,
}

impl Autoscalers {
    /// A kind that the cluster lacks, or that the user may not list, is left out.
    pub async fn list(connection: &Connection) -> Self {
        let mut found = Self::default();
        let mut hpas: Vec<Hpa> = found.read(connection).await;
        for object in found.read::<ScaledObject>(connection).await {
            let is_generated = |hpa: &Hpa| hpa.namespace() == object.namespace() && hpa.name_any() == object.hpa_name();
            let generated = hpas.iter().position(is_generated).map(|index| Box::new(hpas.swap_remove(index)));
            found.all.push(Autoscaler::ScaledObject(Box::new(object), generated));
        }
        let jobs = found.read(connection).await;
        found.all.extend(jobs.into_iter().map(Box::new).map(Autoscaler::ScaledJob));
        found.all.extend(hpas.into_iter().map(Box::new).map(Autoscaler::Hpa));
        found.all.sort_by_cached_key(|it| (it.meta().namespace.clone(), it.meta().name.clone()));
        found
    }

    async fn read<K: kube::Resource<DynamicType = ()> + DeserializeOwned>(
        &mut self,
        connection: &Connection,
    ) -> Vec<K> {
        let source = Source { optional: true, ..Source::of::<K>(connection.namespace.as_deref()) };
        let mut objects = Vec::new();
        let listed = connection.list(&source, |raw| match raw.parse() {
            Ok(object) => objects.push(object),
            Err(cause) => {
                self.unreadable
                    .push((format!("{} {}/{}", K::kind(&()), raw.namespace(), raw.name()), cause.to_string()));
            }
        });
        let failure = listed.await.err();
        self.gaps.extend(failure);
        objects
    }

    /// Those that have this name, or that scale the workload of this name.
    pub fn named<'a>(&'a self, name: &'a Reference) -> impl Iterator<Item = &'a Autoscaler> {
        self.all.iter().filter(|it| it.is_named(name))
    }

    pub fn selected(&self, names: &[Reference], selector: Option<&Selector>) -> Vec<Summary> {
        let is_named = |it: &&Autoscaler| names.is_empty() || names.iter().any(|name| it.is_named(name));
        let labels = |it: &Autoscaler| it.meta().labels.iter().flatten().collect();
        let is_labelled = |it: &&Autoscaler| selector.is_none_or(|selector| selector.matches(&labels(it)));
        self.all.iter().filter(is_named).filter(is_labelled).map(Summary::of).collect()
    }
}

impl Autoscaler {
    pub fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Hpa(hpa) => &hpa.metadata,
            Self::ScaledObject(object, _) => &object.metadata,
            Self::ScaledJob(job) => &job.metadata,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Hpa(_) => "HorizontalPodAutoscaler",
            Self::ScaledObject(..) => "ScaledObject",
            Self::ScaledJob(_) => "ScaledJob",
        }
    }

    fn target(&self) -> Option<Owner> {
        let reference = match self {
            Self::Hpa(hpa) => hpa.spec.as_ref()?.scale_target_ref.clone(),
            Self::ScaledObject(object, _) => object.spec.scale_target_ref.reference(),
            Self::ScaledJob(_) => return None,
        };
        Some(Owner::new(&reference.kind, &reference.name))
    }

    fn is_named(&self, name: &Reference) -> bool {
        let own = Owner::new(self.kind(), self.meta().name.as_deref().unwrap_or_default());
        name.names(&own) || self.target().is_some_and(|target| name.names(&target))
    }
}
