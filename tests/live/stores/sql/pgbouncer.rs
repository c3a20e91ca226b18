//! PostgreSQL behind PgBouncer in transaction mode, with a pool of two.

use std::{
    sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    thread,
};

use distlock::backend::Occupant;
use serde_json::json;

use super::{Engine, LONG, RECIPES, outages::lose_the_reply_to_a_write};
use crate::{
    harness::eventually,
    suite::{self, hold},
};

#[apply(live)]
fn five_contenders_take_fifty_turns() {
    let (database, _pgbouncer) = Engine::Postgres.database().behind_pgbouncer();
    for recipe in RECIPES {
        let (is_held, last_token) = (AtomicBool::new(false), AtomicI64::new(0));
        let rigs = [(); 5].map(|()| database.rig(recipe, json!({"recipe": recipe})));
        thread::scope(|scope| {
            for rig in &rigs {
                scope.spawn(|| {
                    for _ in 0..10 {
                        let mut probe = rig.probe(LONG);
                        probe.take();
                        assert!(!is_held.swap(true, SeqCst), "two owners");
                        last_token.store(probe.expect_token(1, last_token.load(SeqCst) + 1), SeqCst);
                        is_held.store(false, SeqCst);
                        eventually("it has released", || probe.release().is_ok());
                    }
                });
            }
        });
        assert_eq!(rigs[0].probe(2).inspect().unwrap().occupant, Occupant::Nobody);
    }
    let mut app = database.session();
    for setting in ["lock_timeout", "idle_in_transaction_session_timeout"].repeat(2) {
        assert_eq!(app.run(&format!("SHOW {setting}")), ["0"], "a setting of ours reached another client");
    }
}

#[apply(live)]
fn holds_lapse_and_survive_lost_replies() {
    let (database, _pgbouncer) = Engine::Postgres.database().behind_pgbouncer();
    for recipe in RECIPES {
        let subject = database.subject(json!({"recipe": recipe}));
        hold::renewal_keeps_the_key_and_silence_frees_it(&subject);
        // The other recipes look before they write, so their first reply is not the one to lose.
        match recipe {
            "Pessimistic" => hold::lost_replies_leave_nothing_behind(&subject),
            _ => lose_the_reply_to_a_write(&subject),
        }
    }
}

#[apply(live)]
fn an_operator_holds_through_it() {
    let (database, _pgbouncer) = Engine::Postgres.database().behind_pgbouncer();
    for recipe in RECIPES {
        suite::lock::a_standing_holder_is_acquired_renewed_and_freed(&database.subject(json!({"recipe": recipe})));
    }
}
