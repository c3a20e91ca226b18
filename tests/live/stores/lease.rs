use serde_json::json;

use crate::{harness::CLUSTER, suite::Subject};

pub fn subject() -> Subject {
    Subject::new(&[CLUSTER.port()], |_| json!({"kubernetes": {}}))
}

conformance!(conformance, subject(), [basics, restarts, proxied, raises, skew]);
