//! One server.

use super::*;

static VALKEY: LazyLock<Redis> = LazyLock::new(|| Redis::launch(Program::ValkeyServer, "", &[]));

conformance!(redis_conformance, REDIS.subject());
conformance!(valkey_conformance, VALKEY.subject());
