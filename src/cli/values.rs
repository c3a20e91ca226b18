//! The values that flags take.

use std::time::Duration;

pub use super::cluster::resource_name;
use crate::api::MAX_HOLDER_LENGTH;

/// Bare seconds as flock takes them, or a unit as kubectl does.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "give seconds, such as 30 or 0.5, or a duration, such as 500ms or 10m".into())
}

pub fn holder_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_valid = (1..=MAX_HOLDER_LENGTH).contains(&name.chars().count()) && !name.contains(char::is_control);
    is_valid
        .then(|| name.into())
        .ok_or_else(|| format!("a holder's name is 1 to {MAX_HOLDER_LENGTH} printable characters"))
}
