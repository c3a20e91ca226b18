//! Pods, the image and the chart, on a real kubelet. The operator runs there as the chart installs it.
//!
//! Run them with `cargo xtask test`, which leaves out the tests named `as_root` where it must, and says so.

#[macro_use(apply)]
extern crate macro_rules_attribute;

/// `#[apply(on_node)]` makes a function a test that shares the node with others.
macro_rules! on_node {
    ($($function:tt)*) => { as_root! { together, $($function)* } };
}

/// Like `on_node`, for a test that needs the node to itself.
macro_rules! alone_on_node {
    ($($function:tt)*) => { as_root! { alone, $($function)* } };
}

macro_rules! as_root {
    ($sharing:ident, $(#[$attribute:meta])* fn $name:ident() $body:block) => {
        $(#[$attribute])*
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs root and real servers: cargo xtask test"]
            fn as_root() {
                crate::bed::$sharing(|| $body)
            }
        }
    };
}

#[allow(dead_code, unused_imports, reason = "tests/live uses the rest")]
#[path = "../live/harness/mod.rs"]
mod harness;

mod bed;
mod images;
mod scene;

mod admission;
mod chart;
mod endings;
mod examples;
mod giving_up;
mod helm_hook;
mod manual;
mod mistakes;
mod rendering;
mod standby;
mod teams;
mod turns;
// Last by name, so that the tests which share the node do not queue behind these.
mod upheavals;
