//! The contract of the `Hold` trait.

use std::{
    sync::Barrier,
    thread,
    time::{Duration, Instant},
};

use distlock::{
    api::Tenure,
    backend::{Acquisition, Minting, Occupant, Renewal},
};
use xtask::proxy::Mode;

use super::{Probe, Rig, Subject};
use crate::harness::{block_on, eventually, poll};

/// Longer than any test waits, so that a key which comes free was freed and did not lapse.
const LONG: i32 = 600;

pub fn one_owner_at_a_time(subject: &Subject) {
    let rig = Rig::new(subject);
    let (mut first, mut second) = (rig.probe(LONG), rig.probe(LONG));
    assert_eq!(first.inspect().unwrap().occupant, Occupant::Nobody);

    let valid_for = first.take();
    assert!(valid_for <= first.tenure.lease().duration());
    assert!(first.takes(), "acquiring again is harmless");
    assert_eq!(first.renew(), Ok(Renewal::Held { valid_for }));
    assert!(!second.takes());
    assert_eq!(first.inspect().unwrap().occupant, Occupant::Us);
    assert_eq!(second.inspect().unwrap().occupant, Occupant::Other);
    assert!(Rig::new(subject).probe(2).takes(), "another key is another lock");

    first.release().unwrap();
    assert!(!first.keeps(), "a renewal took a free key");
    assert!(second.takes());
    second.release().unwrap();
    assert_eq!(first.inspect().unwrap().occupant, Occupant::Nobody);
}

pub fn only_the_owner_renews_mints_and_releases(subject: &Subject) {
    let rig = Rig::new(subject);
    let (mut earlier, mut owner) = (rig.probe(LONG), rig.beside(subject).probe(LONG));
    earlier.take();
    earlier.release().unwrap();
    assert!(owner.takes());

    for mut stranger in [rig.resume(&earlier.tenure), earlier, rig.probe(LONG)] {
        assert_eq!(stranger.renew(), Ok(Renewal::Lost));
        assert_eq!(stranger.mint(1), Ok(Minting::Lost));
        stranger.release().unwrap();
    }
    assert!(owner.keeps());
    assert!(!rig.probe(2).takes());
}

pub fn racing_owners_get_one_grant(subject: &Subject) {
    let rig = Rig::new(subject);
    let rigs: Vec<_> = (0..4).map(|_| rig.beside(subject)).collect();
    for _ in 0..5 {
        let mut probes: Vec<_> = rigs.iter().map(|rig| rig.probe(LONG)).collect();
        let start = Barrier::new(probes.len());
        let mut race = || {
            thread::scope(|scope| {
                let racers = probes.iter_mut().map(|probe| scope.spawn(|| (start.wait(), probe.takes()).1));
                racers.collect::<Vec<_>>().into_iter().map(|racer| usize::from(racer.join().unwrap())).sum::<usize>()
            })
        };
        // A vote may split, so that nobody wins a race.
        assert_eq!(poll(|| Some(race()).filter(|winners| *winners > 0)), Some(1));
        probes.iter_mut().for_each(|probe| probe.release().unwrap());
    }
}

pub fn tokens_rise_across_tenures(subject: &Subject) {
    // Past the 53 bits that a float keeps.
    const HIGH: i64 = 9_007_199_254_740_993;
    let rig = Rig::new(subject);
    let mut first = rig.probe(LONG);
    first.take();
    let token = first.expect_token(HIGH, HIGH);
    let token = first.expect_token(1, token + 1);
    first.release().unwrap();

    let mut second = rig.beside(subject).probe(LONG);
    assert!(second.takes());
    let token = second.expect_token(1, token + 1);
    second.expect_token(token + 10, token + 10);
    second.release().unwrap();
}

/// Renews until a lease from before must have lapsed, and returns when the last renewal began. `None` if the machine
/// stood still for a whole lease, so that the key was rightly lost and the round shows nothing.
fn renew_past_the_lease(owner: &mut Probe, rival: &mut Probe, taken: (Instant, Duration)) -> Option<Instant> {
    let (start, (mut renewed, valid_for)) = (Instant::now(), taken);
    let outcome = poll(|| {
        let (began, renewal) = (Instant::now(), owner.renew());
        if matches!(renewal, Ok(Renewal::Held { .. })) {
            renewed = began;
        }
        if renewal == Ok(Renewal::Lost) || matches!(rival.acquire(), Ok(Acquisition::Held { .. })) {
            assert!(renewed.elapsed() >= valid_for, "the key was lost {:?} after a renewal", renewed.elapsed());
            return Some(None);
        }
        (renewed > start + valid_for + Duration::from_millis(1500)).then_some(Some(renewed))
    });
    outcome.expect("no renewal got through")
}

pub fn renewal_keeps_the_key_and_silence_frees_it(subject: &Subject) {
    let round = poll(|| {
        let rig = Rig::new(subject);
        let (mut owner, mut rival) = (rig.probe(3), rig.beside(subject).probe(LONG));
        let taken = owner.take_timed();
        let renewed = renew_past_the_lease(&mut owner, &mut rival, taken);
        if renewed.is_none() {
            _ = rival.release();
        }
        Some((owner, rival, renewed?, taken.1))
    });
    let (mut owner, mut rival, renewed, valid_for) = round.expect("the key never outlived its first lease");

    rival.take();
    assert!(renewed.elapsed() >= valid_for, "the key lapsed {:?} after a renewal", renewed.elapsed());
    // A hold that lived in a connection may first learn that the connection is gone.
    assert_eq!(poll(|| owner.renew().ok()), Some(Renewal::Lost));
    assert!(rival.keeps());
    rival.release().unwrap();
}

pub fn a_late_renewal_does_not_undo_a_raised_lease(subject: &Subject) {
    let rig = Rig::new(subject);
    let mut stale = rig.probe(2);
    let mut raised = rig.resume(&Tenure { lease_seconds: LONG, ..stale.tenure.clone() });
    raised.take();
    assert!(stale.keeps());
    let mut rival = rig.beside(subject).probe(LONG);
    // No store keeps a key of 2 s for this long, so only the time can show that it has kept the longer lease.
    let end = Instant::now() + Duration::from_millis(4500);
    eventually("the short lease is over", || {
        assert!(!rival.takes(), "the late renewal shortened the key's life");
        Instant::now() > end
    });
    raised.release().unwrap();
}

pub fn a_dropped_hold_lapses_but_is_not_released(subject: &Subject) {
    let rig = Rig::new(subject);
    let mut owner = rig.probe(2);
    let (renewed, valid_for) = owner.take_timed();
    block_on(async { drop(owner) });

    rig.probe(2).take();
    assert!(renewed.elapsed() >= valid_for, "the key was free after {:?}", renewed.elapsed());
}

pub fn a_waiter_learns_that_the_key_is_free(subject: &Subject) {
    let rig = Rig::new(subject);
    let (mut owner, mut waiter) = (rig.probe(LONG), rig.beside(subject).probe(LONG));
    owner.take();
    let Ok(Acquisition::Busy { retry_in }) = waiter.acquire() else { panic!("two owners") };
    owner.release().unwrap();

    let is_told = block_on(async { tokio::time::timeout(retry_in, waiter.hold.changed()).await.is_ok() });
    assert!(is_told || retry_in <= Duration::from_millis(150), "it neither pushes nor polls: {retry_in:?}");
    assert!(waiter.takes());
    waiter.release().unwrap();
}

pub fn a_waiter_that_left_blocks_nobody(subject: &Subject) {
    let rig = Rig::new(subject);
    let (mut owner, mut polite, mut dead) = (rig.probe(LONG), rig.probe(LONG), rig.probe(2));
    owner.take();
    assert!(!polite.takes() && !dead.takes());
    polite.release().unwrap();
    block_on(async { drop(dead) });
    owner.release().unwrap();

    let mut next = rig.beside(subject).probe(LONG);
    next.take();
    next.release().unwrap();
}

pub fn another_process_carries_on_a_tenure(subject: &Subject) {
    eventually("a tenure has outlived all that its first process wrote", || {
        let rig = Rig::new(subject);
        let mut first = rig.beside(subject).probe(3);
        let (mut second, mut rival) = (rig.resume(&first.tenure), rig.probe(LONG));
        let taken = first.take_timed();
        let Ok(Minting::Minted { token, .. }) = first.mint(1) else { return false };
        // In a store with a queue, the rival stands in it while the key changes processes.
        _ = rival.acquire();
        block_on(async { drop(first) });
        let Some(renewed) = renew_past_the_lease(&mut second, &mut rival, taken) else { return false };

        match second.mint(1) {
            Ok(Minting::Minted { token: next, .. }) => assert_eq!(next.0, token.0 + 1),
            outcome => {
                assert!(outcome.is_err() || renewed.elapsed() >= taken.1, "the key was lost");
                return false;
            }
        }
        let mut third = rig.beside(subject).resume(&second.tenure);
        eventually("it has released", || third.release().is_ok());
        assert!(rival.takes());
        rival.release().unwrap();
        true
    });
}

pub fn lost_replies_leave_nothing_behind(subject: &Subject) {
    let rig = Rig::new(subject);
    let (far, proxies) = rig.through_proxies(subject);
    let mut unlucky = far.probe(LONG);
    let patient = unlucky.deadline;
    for _ in 0..3 {
        // Connected first, so that the request gets out before its reply is lost.
        unlucky.deadline = patient;
        eventually("it is connected", || unlucky.inspect().is_ok());
        proxies.iter().for_each(|proxy| proxy.set(Mode::DropReplies));
        unlucky.deadline = Duration::from_millis(400);
        assert!(unlucky.acquire().is_err());
        for proxy in &proxies {
            proxy.cut();
            proxy.set(Mode::Forward);
        }
    }
    unlucky.deadline = patient;
    eventually("it has released", || unlucky.release().is_ok());

    let mut next = rig.probe(LONG);
    next.take();
    unlucky.release().unwrap();
    assert!(next.keeps(), "a repeated release freed the next owner's key");
    next.release().unwrap();
}

pub fn a_stalled_connection_is_replaced(subject: &Subject) {
    let (rig, proxies) = Rig::new(subject).through_proxies(subject);
    let mut probe = rig.probe(9);
    probe.inspect().unwrap();
    proxies.iter().for_each(|proxy| proxy.stall_open());
    probe.deadline = Duration::from_secs(1);
    probe.take();
}
