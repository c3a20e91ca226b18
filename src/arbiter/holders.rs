//! Who stays in the ledger, who is asked to stop, and who is known to have stopped.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use super::{ClaimRef, Lock, roster::Entry, roster::Roster, timer::Timer};
use crate::api::{FencingToken, Holder, KeepAlive, Ledger, Silence, condition::reason};

/// The least silence worth a write.
const FIRST_CHECKPOINT: Duration = Duration::from_millis(200);

/// Times each holder from its last sign of life, or from the request to stop if it gives none.
pub struct Vigil {
    started: Instant,
    clocks: HashMap<FencingToken, Clock>,
}

struct Clock {
    heartbeat: Option<String>,
    since: Instant,
}

impl Vigil {
    pub fn new(started: Instant) -> Self {
        Self { started, clocks: HashMap::new() }
    }

    /// Drops from the draft every holder that has said it stopped, or is past its deadline and can never be echoed.
    pub fn review(&mut self, draft: &mut Ledger, lock: &Lock, roster: &Roster, timer: &Timer) {
        let mut earlier = std::mem::take(&mut self.clocks);
        draft.holders.retain_mut(|holder| {
            let entry = holder.claim_uid.as_ref().and_then(|uid| roster.get(uid));
            let is_gone = holder.claim_uid.as_ref().is_some_and(|uid| roster.is_gone(uid));
            let is_deleted = is_gone || entry.is_some_and(|entry| entry.claim.is_deleting);
            let beats = holder.keep_alive == KeepAlive::Heartbeat;
            let has_stopped = match &holder.claim_uid {
                Some(uid) => roster.is_released(uid) || (is_deleted && !beats),
                None => lock.standing_holder() != Some(&holder.name),
            };
            if has_stopped {
                return false;
            }

            if is_deleted {
                ask_to_stop(holder, reason::CLAIM_DELETED);
            } else if entry.is_some_and(|entry| entry.is_foreign_to(&lock.uid)) {
                ask_to_stop(holder, reason::LOCK_REPLACED);
            } else if entry.is_some_and(|entry| entry.claim.status.is_ended()) {
                ask_to_stop(holder, reason::HEARTBEAT_MISSED);
            }

            let (heartbeat, seen) = match entry {
                Some(entry) if beats => (entry.pulse(), entry.heard),
                None if beats && !is_gone => return true,
                _ if holder.stopping.is_some() => (None, timer.now.instant),
                _ => return true,
            };
            let running = earlier.remove(&holder.fencing_token).filter(|clock| clock.heartbeat.as_ref() == heartbeat);
            let mut clock = running.unwrap_or_else(|| Clock { heartbeat: heartbeat.cloned(), since: seen });
            self.share_silence(holder, &mut clock, timer);
            let is_overdue = timer.passed(clock.since + holder.lease().duration());
            self.clocks.insert(holder.fencing_token, clock);

            let has_been_told = match entry.map(|entry| &entry.claim.status) {
                Some(status) if beats => status.is_ended(),
                Some(status) => !status.is_granted(),
                None => is_gone || holder.claim_uid.is_none(),
            };
            !(is_overdue && has_been_told)
        });
    }

    /// When a timed holder is out of time.
    pub fn deadline(&self, holder: &Holder) -> Option<Instant> {
        self.clocks.get(&holder.fencing_token).map(|clock| clock.since + holder.lease().duration())
    }

    pub fn is_overdue(&self, holder: &Holder, timer: &Timer) -> bool {
        self.deadline(holder).is_some_and(|deadline| timer.passed(deadline))
    }

    /// Takes over the silence that earlier operators measured, and adds ours each time our own age has doubled. So
    /// operators that die young still add up to a lease, and one that has run for long writes nothing.
    fn share_silence(&self, holder: &mut Holder, clock: &mut Clock, timer: &Timer) {
        holder.silence.take_if(|silence| silence.heartbeat != clock.heartbeat);
        let recorded = holder.silence.as_ref().map_or(0, |silence| silence.milliseconds);
        let recorded = Duration::from_millis(recorded.clamp(0, holder.lease().millis()).unsigned_abs());
        let now = timer.now.instant;
        clock.since = clock.since.min(now.checked_sub(recorded).unwrap_or(now));

        let recorded_until = clock.since + recorded;
        let checkpoint = recorded_until + recorded_until.saturating_duration_since(self.started).max(FIRST_CHECKPOINT);
        if recorded < holder.lease().duration() && timer.passed(checkpoint) {
            let milliseconds = (now - clock.since).as_millis() as i64;
            holder.silence = Some(Silence { heartbeat: clock.heartbeat.clone(), milliseconds });
        }
    }
}

pub fn ask_to_stop(holder: &mut Holder, why: &str) {
    holder.stopping.get_or_insert_with(|| why.into());
}

/// Enters in the draft, to be waited out, every claim that may be at work under a grant which this ledger never made.
pub fn adopt_strays(draft: &mut Ledger, lock: &Lock, roster: &Roster, timer: &Timer) {
    let known: HashSet<_> = lock.ledger.holders.iter().filter_map(|holder| holder.claim_uid.as_ref()).collect();
    for entry in roster.iter().filter(|entry| !known.contains(&entry.claim.uid)) {
        let status = &entry.claim.status;
        let Some(token) = status.fencing_token else { continue };
        if entry.is_foreign_to(&lock.uid) || Some(token) > lock.ledger.last_fencing_token {
            let lease = entry.told_lease().unwrap_or(lock.lease());
            let stopping = Some(reason::LOCK_REPLACED.into());
            draft
                .holders
                .push(Holder { stopping, ..super::queue::Contender::Claim(entry).holder(token, lease, timer) });
            draft.last_fencing_token = draft.last_fencing_token.max(Some(token));
        }
    }
}

/// A claim that must be read from the server: its absence needs proof, or its silence may be that of our watch.
pub fn claim_to_read(ledger: &Ledger, roster: &Roster, timer: &Timer) -> Option<ClaimRef> {
    let holder = ledger.holders.iter().find_map(|holder| {
        let (name, uid) = (holder.claim.as_ref()?, holder.claim_uid.as_ref()?);
        let lease = holder.lease();
        let is_due = roster.get(uid).map_or(!roster.is_gone(uid), |entry| {
            entry.beats()
                && timer.passed(entry.heard + lease.recent())
                && timer.elapsed(entry.last_read, lease.grace() / 8)
        });
        is_due.then(|| ClaimRef { name: name.clone(), uid: uid.clone() })
    });
    holder.or_else(|| roster.iter().find(|entry| entry.may_be_gone).map(Entry::reference))
}
