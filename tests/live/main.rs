//! Tests against a real API server and real stores, which they start themselves. Run them with `cargo xtask test`.

#[macro_use(apply)]
extern crate macro_rules_attribute;

/// `#[apply(live)]` makes a function a test that plain `cargo test` lists as ignored.
macro_rules! live {
    ($(#[$attribute:meta])* fn $name:ident() $body:block) => {
        $(#[$attribute])*
        #[test]
        #[ignore = "needs real servers: cargo xtask test"]
        fn $name() {
            let _shared = crate::harness::MACHINE.read();
            $body
        }
    };
}

/// Like `live`, for a test that needs all of the machine.
macro_rules! live_alone {
    ($(#[$attribute:meta])* fn $name:ident() $body:block) => {
        $(#[$attribute])*
        #[test]
        #[ignore = "needs real servers: cargo xtask test"]
        fn $name() {
            let _alone = crate::harness::MACHINE.write();
            $body
        }
    };
}

/// Makes a function of `spec.backend` two tests: one on a Lease, and one on a Redis server of its own.
macro_rules! on_lease_and_redis {
    ($(#[$attribute:meta])* fn $name:ident($backend:ident: $type:ty) $body:block) => {
        $(#[$attribute])*
        mod $name {
            use super::*;

            fn case($backend: $type) $body

            #[apply(live)]
            fn lease() {
                case(crate::stores::lease::subject().spec())
            }

            #[apply(live)]
            fn redis() {
                let server = crate::stores::redis::Redis::start();
                case(server.subject().spec())
            }
        }
    };
}

mod chaos;
mod cli;
mod examples;
mod harness;
mod operator;
mod policies;
mod readme;
mod run;
#[macro_use]
mod suite;
mod stores;
mod transport;
mod upgrade;
