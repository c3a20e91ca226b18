//! Pods, the image and the chart, on a real kubelet. The operator runs there as the chart installs it.
//!
//! Run them with `cargo xtask test`, which leaves out the modules named `as_root` where it must, and says so.

/// Declares tests that share the node, or that each have it `alone`.
macro_rules! as_root {
    ($sharing:ident: $(fn $name:ident() $body:block)*) => {
        mod as_root {
            use super::*;
            $(
                #[test]
                #[ignore = "needs root and real servers: cargo xtask test"]
                fn $name() { crate::bed::$sharing(|| $body) }
            )*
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
mod mistakes;
mod rendering;
mod turns;
// Last by name, so that the tests which share the node do not queue behind these.
mod upheavals;
