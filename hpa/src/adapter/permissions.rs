//! Whether a user may make a request: the API server decides, and its answer is kept for a moment.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::{Api, PostParams};

use super::front_proxy::User;
use super::group::{GROUP, VERSION};
use crate::locks::lock;

/// Two sync periods, so that a controller's queries do not each cost a review.
const LIFETIME: Duration = Duration::from_secs(30);

/// What a caller asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// A metric's values.
    List {
        /// The namespace in the path.
        namespace: String,
        /// The metric in the path.
        metric: String,
    },
    /// A discovery document at this path.
    Discover(String),
}

/// Asks for SubjectAccessReviews.
pub struct Permissions {
    reviews: Api<SubjectAccessReview>,
    answers: Mutex<HashMap<(User, Action), (Instant, bool)>>,
}

impl Permissions {
    /// Reviews through `client`.
    pub fn new(client: kube::Client) -> Self {
        Self { reviews: Api::all(client), answers: Mutex::default() }
    }

    /// Whether `user` may do `action`.
    pub async fn allow(&self, user: &User, action: Action) -> kube::Result<bool> {
        // The API server's own availability checks come as this group, which it never refuses anything.
        if user.groups.iter().any(|group| group == "system:masters") {
            return Ok(true);
        }
        let question = (user.clone(), action);
        if let Some((_, allowed)) = lock(&self.answers).get(&question).filter(|(at, _)| at.elapsed() < LIFETIME) {
            return Ok(*allowed);
        }
        let review = self.reviews.create(&PostParams::default(), &review(question.clone())).await?;
        let allowed = review.status.is_some_and(|status| status.allowed);
        let mut answers = lock(&self.answers);
        answers.retain(|_, (at, _)| at.elapsed() < LIFETIME);
        answers.insert(question, (Instant::now(), allowed));
        Ok(allowed)
    }
}

fn review((user, action): (User, Action)) -> SubjectAccessReview {
    let mut spec = SubjectAccessReviewSpec {
        user: Some(user.name),
        uid: user.uid,
        groups: Some(user.groups),
        extra: Some(user.extra),
        ..Default::default()
    };
    match action {
        Action::List { namespace, metric } => {
            spec.resource_attributes = Some(ResourceAttributes {
                verb: Some("list".into()),
                group: Some(GROUP.into()),
                version: Some(VERSION.into()),
                namespace: Some(namespace),
                resource: Some(metric),
                ..Default::default()
            });
        }
        Action::Discover(path) => {
            spec.non_resource_attributes = Some(NonResourceAttributes { verb: Some("get".into()), path: Some(path) });
        }
    }
    SubjectAccessReview { spec, ..Default::default() }
}
