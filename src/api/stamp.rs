//! How old a request is, for a queue in which only the newest counts.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Mode;

/// What decides whether one request supersedes another.
#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestStamp {
    /// The namespace of its claim.
    pub namespace: String,

    /// Its mode.
    pub mode: Mode,

    /// Its priority.
    pub priority: i32,

    /// When the request was made, or for a Job's pod when the Job was created, by the API server's clock.
    pub requested_at: Time,

    /// Orders requests that were made in the same second. Absent if their order is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<i64>,

    /// The UID of the pod's Job. All pods of one Job count as one request.
    #[serde(default, rename = "jobUID", skip_serializing_if = "Option::is_none")]
    pub job_uid: Option<String>,
}

impl RequestStamp {
    /// Where it is in doubt which of the two is newer, neither supersedes the other.
    pub fn supersedes(&self, other: &Self) -> bool {
        let is_same_request = self.job_uid.is_some() && self.job_uid == other.job_uid;
        let has_later_ticket = self.ticket.zip(other.ticket).is_some_and(|(own, other)| own > other);
        let is_newer =
            self.requested_at > other.requested_at || self.requested_at == other.requested_at && has_later_ticket;
        let is_rival = self.namespace == other.namespace && self.mode == other.mode && self.priority >= other.priority;
        is_newer && is_rival && !is_same_request
    }
}
