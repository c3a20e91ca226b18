//! Tests against a real API server and real stores, which they start themselves. Run them with `cargo xtask test`.

/// Declares tests that plain `cargo test` lists as ignored.
macro_rules! live {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "needs real servers: cargo xtask test"]
        fn $name() $body
    )*};
}

mod harness;
#[macro_use]
mod suite;
mod stores;
