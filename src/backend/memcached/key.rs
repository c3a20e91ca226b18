//! Keys as they go on the wire.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::api::condition::Fault;

const COUNTER_SUFFIX: &str = ":fencing-token";

const MAX_BYTES: usize = 250;

/// The most whose base64 fits in `MAX_BYTES`.
const MAX_ENCODED_BYTES: usize = 186;

pub enum Key {
    Plain(String),
    /// For keys that would break a command line. The server decodes it, and so stores the key as given.
    Base64(String),
}

impl Key {
    /// The key, and that of its token counter.
    pub fn with_counter(key: &str) -> Result<(Self, Self), Fault> {
        let is_plain = !key.bytes().any(|byte| byte == b' ' || byte.is_ascii_control());
        let limit = if is_plain { MAX_BYTES } else { MAX_ENCODED_BYTES };
        if !(1..=limit).contains(&key.len()) {
            return Err(Fault::invalid(format!(
                "key has {} bytes, and memcached takes 1 to {MAX_BYTES}, or to {MAX_ENCODED_BYTES} with spaces or \
                 control characters; use a shorter key",
                key.len()
            )));
        }
        if key.ends_with(COUNTER_SUFFIX) {
            return Err(Fault::invalid(format!("keys that end in {COUNTER_SUFFIX} are reserved; use another key")));
        }
        // Long keys may come to share a counter. Their tokens rise all the same.
        let stem = &key[..key.floor_char_boundary(limit - COUNTER_SUFFIX.len())];
        let encode = |key: String| if is_plain { Self::Plain(key) } else { Self::Base64(BASE64_STANDARD.encode(key)) };
        Ok((encode(key.into()), encode(format!("{stem}{COUNTER_SUFFIX}"))))
    }

    /// The key, and the flag that a meta command needs for it.
    pub fn for_meta(&self) -> (&str, &str) {
        match self {
            Self::Plain(key) => (key, ""),
            Self::Base64(key) => (key, " b"),
        }
    }
}
