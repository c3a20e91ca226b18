//! A request that a hold with a time limit have its time afresh.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MAX_HOLD_SECONDS;

/// One renewal of a hold that has `ttlSeconds`.
#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TtlRenewal {
    /// Counts the claim's renewals, so that the operator can ignore an outdated one.
    pub number: i32,

    /// The hold's new time limit.
    pub ttl_seconds: i32,
}

impl TtlRenewal {
    /// Reads the value of the annotation `distlock.dev/renewal`.
    pub fn parse(text: &str) -> Option<Self> {
        let (number, ttl_seconds) = text.split_once(':')?;
        let renewal = Self { number: number.parse().ok()?, ttl_seconds: ttl_seconds.parse().ok()? };
        (1..=MAX_HOLD_SECONDS).contains(&renewal.ttl_seconds).then_some(renewal)
    }
}

impl fmt::Display for TtlRenewal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.number, self.ttl_seconds)
    }
}
