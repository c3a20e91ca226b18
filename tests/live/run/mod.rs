//! `distlock run`, as a script or a person uses it.

mod options;
mod supervision;
mod terminal;

use serde_json::json;

use crate::harness::Site;

/// A site with the lock `a`.
fn site(lease_seconds: i32) -> Site<'static> {
    let site = Site::new();
    site.lock("a", json!({"leaseDurationSeconds": lease_seconds}));
    site.until_reason("a", "Acquired", "Free");
    site
}
