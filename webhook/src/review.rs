//! AdmissionReview v1 on the wire. A request borrows from the body, and its objects stay JSON until their kind is known.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use podfit_api::vpa::Fault;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::patch::Patch;

const VPA_KIND: &str = "VerticalPodAutoscaler";
/// What upstream says of a quantity that cannot be parsed. Its test suite expects exactly this.
const UPSTREAM_BAD_QUANTITY: &str =
    ".: Internal error: quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub resource: Resource<'a>,
    #[serde(borrow, default)]
    pub sub_resource: Cow<'a, str>,
    #[serde(borrow, default)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow, default)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pub operation: Cow<'a, str>,
    pub dry_run: Option<bool>,
    #[serde(borrow)]
    pub object: Option<&'a RawValue>,
    #[serde(borrow)]
    pub old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
pub struct Resource<'a> {
    #[serde(borrow, default)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub resource: Cow<'a, str>,
}

/// The answer to a request. The default admits the object as it is.
#[derive(Debug, Default)]
pub struct Verdict {
    pub patch: Patch,
    pub warnings: Vec<String>,
    pub refusal: Option<Refusal>,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// A pod that no VPA covers, where one is required.
    Uncovered(String),
    /// A VPA that breaks these rules.
    Invalid(Vec<Fault>),
    /// A VPA with a quantity that cannot be parsed.
    BadQuantity(Fault),
}

impl<'a> Request<'a> {
    /// Reads the request in a review.
    pub fn parse(body: &'a [u8]) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Review<'a> {
            #[serde(borrow)]
            request: Request<'a>,
        }
        serde_json::from_slice::<Review<'a>>(body).map(|review| review.request)
    }

    /// The review that answers this request.
    pub fn answer(&self, verdict: &Verdict) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Review<'a> {
            api_version: &'a str,
            kind: &'a str,
            response: Response<'a>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Response<'a> {
            uid: &'a str,
            allowed: bool,
            status: Option<Value>,
            patch_type: Option<&'a str>,
            patch: Option<String>,
            warnings: &'a [String],
        }
        let patch = (!verdict.patch.is_empty()).then(|| serde_json::to_vec(&verdict.patch)).transpose()?;
        let response = Response {
            uid: &self.uid,
            allowed: verdict.refusal.is_none(),
            status: verdict.refusal.as_ref().map(|refusal| self.status(refusal)),
            patch_type: patch.is_some().then_some("JSONPatch"),
            patch: patch.map(|patch| BASE64_STANDARD.encode(patch)),
            warnings: &verdict.warnings,
        };
        serde_json::to_vec(&Review { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response })
    }

    fn status(&self, refusal: &Refusal) -> Value {
        match refusal {
            Refusal::Uncovered(message) => json!({ "code": 403, "reason": "Forbidden", "message": message }),
            Refusal::Invalid(faults) => {
                let all = faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("; ");
                self.invalid(format!("{VPA_KIND} {:?} is invalid: {all}", self.name), faults)
            }
            Refusal::BadQuantity(fault) => {
                let (group, name) = (&self.resource.group, &self.name);
                let message = format!("{VPA_KIND}.{group} {name:?} is invalid: {UPSTREAM_BAD_QUANTITY}");
                self.invalid(message, std::slice::from_ref(fault))
            }
        }
    }

    /// For a status with the reason `Invalid`, kubectl prints the causes and not the message.
    fn invalid(&self, message: String, faults: &[Fault]) -> Value {
        let cause =
            |fault: &Fault| json!({ "reason": "FieldValueInvalid", "field": fault.field, "message": fault.rule });
        let causes: Value = faults.iter().map(cause).collect();
        let details = json!({ "group": self.resource.group, "kind": VPA_KIND, "name": self.name, "causes": causes });
        json!({ "code": 422, "reason": "Invalid", "message": message, "details": details })
    }
}

impl From<Refusal> for Verdict {
    fn from(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
    }
}

impl From<Patch> for Verdict {
    fn from(patch: Patch) -> Self {
        Self { patch, ..Self::default() }
    }
}
