mod items;
mod security;
pub mod server;

use self::server::SHARED;

/// Longer than any test waits.
const LONG: i32 = 600;

conformance!(conformance, SHARED.subject());
conformance!(clocks, SHARED.subject(), [raises, skew]);

pub fn subjects() -> Vec<crate::suite::Subject> {
    vec![SHARED.subject()]
}
