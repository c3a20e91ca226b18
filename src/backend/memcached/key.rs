//! Keys that are safe to put in a command line.

use std::fmt;

use crate::{
    api::condition::Fault,
    backend::{COUNTER_SUFFIX, check_not_a_counter},
};

const MAX_BYTES: usize = 250;

pub struct Key(String);

impl Key {
    /// The key, and that of its token counter.
    pub fn with_counter(key: &str) -> Result<(Self, Self), Fault> {
        if !(1..=MAX_BYTES).contains(&key.len()) {
            return Err(Fault::invalid(format!(
                "key has {} bytes, and memcached takes 1 to {MAX_BYTES}; use a shorter key",
                key.len()
            )));
        }
        // Only `ms` could write such a key, and when it finds no memory it deletes the present item, whoever owns it.
        if key.bytes().any(|byte| byte == b' ' || byte.is_ascii_control()) {
            return Err(Fault::invalid("memcached cannot lock a key with a space or a control character; use another"));
        }
        check_not_a_counter(key)?;
        // Long keys may come to share a counter. Their tokens rise all the same.
        let stem = &key[..key.floor_char_boundary(MAX_BYTES - COUNTER_SUFFIX.len())];
        Ok((Self(key.into()), Self(format!("{stem}{COUNTER_SUFFIX}"))))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
