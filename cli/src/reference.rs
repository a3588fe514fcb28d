//! An object's name on the command line, in any of kubectl's spellings.

use std::str::FromStr;

use podfit_api::slim::Owner;
use podfit_api::vpa::Vpa;
use podfit_world::{Kind, NamespaceIndex};

const VPA: &str = "VerticalPodAutoscaler";
const SHORT_NAMES: [(&str, &str); 11] = [
    ("hpa", "HorizontalPodAutoscaler"),
    ("so", "ScaledObject"),
    ("sj", "ScaledJob"),
    ("vpa", VPA),
    ("deploy", "Deployment"),
    ("rs", "ReplicaSet"),
    ("sts", "StatefulSet"),
    ("ds", "DaemonSet"),
    ("cj", "CronJob"),
    ("rc", "ReplicationController"),
    ("po", "Pod"),
];

/// An object as kubectl's users name it.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// The kind as Kubernetes spells it if it is a known one, else as it was typed.
    kind: Option<String>,
    name: String,
}

impl FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) = text.trim().split_once('/').map_or((None, text.trim()), |(kind, name)| (Some(kind), name));
        if name.is_empty() || name.contains('/') || kind == Some("") {
            return Err("write NAME or KIND/NAME, and give the namespace with -n");
        }
        Ok(Self { kind: kind.map(kind_named), name: name.into() })
    }
}

/// Reads `deploy`, `deployments` or `Deployment.apps`.
fn kind_named(text: &str) -> String {
    let word = text.split('.').next().unwrap_or_default().to_lowercase();
    let short = SHORT_NAMES.iter().find(|(short, _)| *short == word).map(|(_, kind)| *kind);
    let long = || Kind::all().map(|kind| kind.names().0).find(|kind| is_spelt(kind, &word));
    short.or_else(long).map_or(word.clone(), Into::into)
}

fn is_spelt(kind: &str, word: &str) -> bool {
    kind.eq_ignore_ascii_case(word) || word.strip_suffix('s').is_some_and(|word| kind.eq_ignore_ascii_case(word))
}

impl Reference {
    /// The kind, if one was given.
    pub fn kind(&self) -> Option<&str> {
        self.kind.as_deref()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it names this workload, with its kind or without.
    pub fn names(&self, workload: &Owner) -> bool {
        *workload.name == self.name && self.kind.as_ref().is_none_or(|kind| is_spelt(&workload.kind, kind))
    }

    /// Whether it names a VPA of this name.
    pub fn names_vpa(&self, name: &str) -> bool {
        self.name == name && self.kind.as_deref().is_none_or(|kind| kind == VPA)
    }

    /// Whether it is really a kind, because the user typed `deploy web` as kubectl allows.
    pub fn is_kind(&self) -> bool {
        self.kind.is_none() && kind_named(&self.name) != self.name.to_lowercase() && !self.name.contains('.')
    }

    pub fn selects(&self, space: &NamespaceIndex, vpa: &Vpa) -> bool {
        let sizes_pod = || {
            let winner = space.pod(self.name()).and_then(|pod| space.vpa_for(pod));
            self.kind() == Some("Pod") && winner.is_some_and(|winner| winner.name() == vpa.name())
        };
        // A name without a kind means a VPA if there is one of that name, and a workload otherwise.
        let may_be_workload = self.kind.is_some() || space.vpa(&self.name).is_none();
        self.names_vpa(vpa.name()) || (may_be_workload && self.names(&Owner::from(&vpa.spec.target_ref))) || sizes_pod()
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.kind {
            Some(kind) if kind != VPA => write!(f, "{kind}/{}", self.name),
            _ => f.write_str(&self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_is_named_in_any_of_kubectls_spellings() {
        let names = |text: &str, kind| text.parse::<Reference>().unwrap().names(&Owner::new(kind, "web"));
        for text in ["web", "deploy/web", "deployments/web", "Deployment.apps/web", "deployments.v1.apps/web "] {
            assert!(names(text, "Deployment"), "{text}");
        }
        assert!(names("rollouts.argoproj.io/web", "Rollout"));
        assert!(!names("sts/web", "Deployment") && !names("vpa/web", "Deployment") && !names("webs", "Deployment"));
        assert!(["", "deploy/", "/web", "shop/deploy/web"].iter().all(|text| text.parse::<Reference>().is_err()));
    }
}
