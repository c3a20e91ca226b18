//! Who stays in the ledger, who is asked to stop, and who is known to have stopped.

use std::collections::HashSet;

use super::{
    Lock, Progress, Reference,
    queue::Contender,
    roster::{Entry, Roster, Statement},
    timer::Timer,
    vigil::Vigil,
};
use crate::api::{Completion, FencingToken, Holder, KeepAlive, Ledger, PastHold, condition::reason, timing::seconds};

const MAX_COMPLETED: usize = 64;
const MAX_HISTORY: usize = 5;

/// One holder, with all that is known of its claim.
struct Case<'a> {
    holder: &'a mut Holder,
    /// As the ledger has it. A stray is not there yet.
    stored: Option<&'a Holder>,
    entry: Option<&'a Entry>,
    statement: Option<&'a Statement>,
    is_claim_gone: bool,
    lock: &'a Lock,
    roster: &'a Roster,
    vigil: &'a mut Vigil,
    timer: &'a Timer,
}

/// Drops from the draft every holder that has said it stopped, or is past its deadline and can never go on.
pub fn review(draft: &mut Ledger, lock: &Lock, roster: &Roster, vigil: &mut Vigil, timer: &Timer) {
    vigil.attend(&draft.holders, timer);
    for token in roster.iter().filter_map(|entry| entry.claim.forget) {
        draft.completed.retain(|done| done.fencing_token != token);
    }
    for (place, mut holder) in std::mem::take(&mut draft.holders).into_iter().enumerate() {
        let entry = holder.claim_uid.as_ref().and_then(|uid| roster.get(uid));
        let statement = holder.claim_uid.as_ref().and_then(|uid| roster.statement(uid));
        let is_claim_gone = holder.claim_uid.as_ref().is_some_and(|uid| roster.is_gone(uid));
        let stored = lock.ledger.holders.get(place);
        let mut case =
            Case { holder: &mut holder, stored, entry, statement, is_claim_gone, lock, roster, vigil, timer };
        // A stray that has stopped was never in the ledger, and would leave a record at every review.
        let is_stored = stored.is_some();
        case.note_who_forces();
        if case.holder.finished {
            case.vigil.stop_timing(case.holder);
        } else if case.has_stopped() {
            case.finish(draft, is_stored);
        }
        let stays = !case.holder.finished || is_stored && case.is_within_min_hold();
        if holder.claim_uid.is_none() && holder.is_dismissed() {
            draft.standing.iter_mut().filter(|it| it.holder == holder.name).for_each(|place| place.ended = true);
        }
        draft.holders.extend(stays.then_some(holder));
    }
}

impl<'a> Case<'a> {
    fn has_stopped(&mut self) -> bool {
        let (holder, roster) = (&*self.holder, self.roster);
        let is_released = holder.claim_uid.as_ref().is_some_and(|uid| roster.is_released(uid, holder.pod.is_some()));
        let is_deleted = self.is_claim_gone || self.entry.is_some_and(|entry| entry.claim.is_deleting);
        let has_said_so = match (&holder.claim_uid, &holder.pod_uid) {
            // A pod that is merely said to have stopped is deleted first, or it would be found at work again.
            (_, Some(pod)) => roster.pods.has_let_go(pod) || is_released && roster.pods.is_leaving(pod),
            (Some(_), None) => is_released || is_deleted && holder.keep_alive == KeepAlive::Manual,
            (None, None) => self.lock.standing_holder() != Some(&holder.name),
        };
        if has_said_so {
            // A busy operator sees a deletion and the client's answer to it together. The hold was lost all the same.
            if holder.beats() && self.statement.is_some_and(|it| it.is_by_messenger) {
                ask_to_stop(self.holder, reason::CLAIM_DELETED);
            }
            return true;
        }

        self.follow_pod();
        // Its claim is still marked first, as the reply shows whether it had time to say that its work succeeded.
        let has_exited = self.holder.beats() && self.entry.is_some_and(|entry| entry.has_exited);
        if has_exited {
            ask_to_stop(self.holder, reason::CONTAINER_ENDED);
        }
        if self.entry.is_some_and(|entry| entry.is_foreign_to(&self.lock.uid)) {
            ask_to_stop(self.holder, reason::LOCK_REPLACED);
        }
        if let Some(why) = self.dismissal(is_released) {
            self.holder.stopping = Some(why.into());
            self.holder.silence.take_if(|_| self.holder.ttl_seconds.is_some());
        } else if is_deleted {
            ask_to_stop(self.holder, reason::CLAIM_DELETED);
        } else if self.entry.is_some_and(|entry| entry.claim.status.is_ended()) {
            ask_to_stop(self.holder, reason::HEARTBEAT_MISSED);
        }
        (self.is_out_of_time() || has_exited) && (is_released || self.has_been_told())
    }

    fn follow_pod(&mut self) {
        let Some(uid) = &self.holder.pod_uid else { return };
        let (pod, is_written_off) = (self.roster.pods.get(uid), self.roster.pods.is_written_off(uid));
        if let Some(pod) = pod {
            self.holder.node = pod.node.clone().or(self.holder.node.take());
            self.holder.pod_grace_seconds = self.holder.pod_grace_seconds.max(Some(pod.grace_seconds));
        }
        if is_written_off {
            ask_to_stop(self.holder, reason::POD_GONE);
        }
    }

    fn assumed_by(&self) -> Option<&'a String> {
        self.statement?.assumed_by.as_ref()
    }

    fn note_who_forces(&mut self) {
        if let Some(person) = self.assumed_by().or(self.entry.and_then(|entry| entry.claim.forced_by.as_ref())) {
            self.holder.forced_by = Some(person.clone());
        }
    }

    /// Why a limit or a person ends the hold now, unless one has already.
    fn dismissal(&mut self, is_released: bool) -> Option<&'static str> {
        let ttl = self.holder.ttl_seconds.map(seconds);
        if ttl.is_some_and(|ttl| self.vigil.has_outlived(self.holder, ttl, self.timer)) {
            Some(reason::TTL_EXPIRED)
        } else if self.holder.is_dismissed() {
            None
        } else if self.holder.forced_by.is_some() || is_released {
            Some(reason::FORCED_RELEASE)
        } else {
            let limit = self.lock.policy().and_then(|policy| policy.max_hold_seconds)?;
            self.vigil.has_held_for(self.holder, seconds(limit), self.timer).then_some(reason::MAX_HOLD_EXCEEDED)
        }
    }

    /// A holder is timed from its last heartbeat, or if it sends none, from when it could know that it must stop.
    fn is_out_of_time(&mut self) -> bool {
        let (holder, pods) = (&*self.holder, &self.roster.pods);
        let from_now = |is_timed: bool| is_timed.then_some((None, self.timer.now.instant));
        let start = match (self.entry, &holder.pod_uid) {
            _ if holder.stopping.as_deref() == Some(reason::TTL_EXPIRED) => return true,
            (Some(entry), _) if holder.beats() => Some((entry.pulse(), entry.heard)),
            (None, _) if holder.beats() => from_now(self.is_claim_gone),
            (_, Some(pod)) => {
                let is_deleting = pods.get(pod).is_some_and(|pod| pod.is_deleting);
                // A kubelet that is cut off hears of no deletion, so only a limit or a person overrules its silence.
                let is_overruled = holder.is_dismissed() || self.is_claim_gone;
                from_now(is_deleting && is_overruled || pods.is_written_off(pod))
            }
            // Nothing tells a script of a fault, so it has the whole of its time.
            _ if holder.ttl_seconds.is_some() => from_now(self.stored.is_some_and(Holder::is_dismissed)),
            _ => from_now(self.stored.is_some_and(|stored| stored.stopping.is_some()) && self.has_been_told()),
        };
        match start {
            Some((heartbeat, seen)) => self.vigil.time_silence(self.holder, heartbeat, seen, self.timer),
            None => self.vigil.stop_timing(self.holder),
        }
        // The pause between two heartbeats is not worth a write.
        let is_late = |entry: &Entry| entry.looks_late || self.timer.passed(entry.heard + self.holder.lease().recent());
        if self.entry.filter(|_| self.holder.beats()).is_none_or(is_late) {
            self.vigil.record_silence(self.holder, self.timer);
        }
        self.vigil.is_overdue(self.holder, self.timer)
    }

    fn has_been_told(&self) -> bool {
        match self.entry.map(|entry| &entry.claim.status) {
            // The token shows that the answer is about this grant, whose own may otherwise still be on its way.
            Some(status) if may_queue_again(self.holder) && !status.is_ended() => {
                !status.is_granted() && status.fencing_token == Some(self.holder.fencing_token)
            }
            Some(status) => status.is_ended(),
            None => self.is_claim_gone || self.holder.claim_uid.is_none(),
        }
    }

    fn finish(&mut self, draft: &mut Ledger, is_recorded: bool) {
        let assumed = self.assumed_by().map(|_| reason::ASSUMED_STOPPED);
        let holder = &mut *self.holder;
        (holder.finished, holder.silence) = (true, None);
        if !is_recorded {
            return;
        }
        let fencing_token = holder.fencing_token;
        if let Some(id) = holder.once.clone().filter(|_| self.statement.is_some_and(|it| it.has_succeeded)) {
            push_bounded(&mut draft.completed, Completion { id, fencing_token }, MAX_COMPLETED);
        }
        let past = PastHold {
            name: holder.name.clone(),
            fencing_token,
            acquired_at: holder.acquired_at.clone(),
            ended_at: self.timer.exact_time(),
            outcome: assumed.or(holder.stopping.as_deref()).unwrap_or(reason::RELEASED).into(),
            forced_by: holder.forced_by.clone(),
        };
        push_bounded(&mut draft.history, past, MAX_HISTORY);
    }

    fn is_within_min_hold(&self) -> bool {
        let least = self.lock.policy().and_then(|policy| policy.min_hold_seconds);
        !self.lock.is_deleting
            && self.holder.forced_by.is_none()
            && least.is_some_and(|least| !self.vigil.has_held_for(self.holder, seconds(least), self.timer))
    }
}

pub fn ask_to_stop(holder: &mut Holder, why: &str) {
    holder.stopping.get_or_insert_with(|| why.into());
}

/// A standing or hand-written claim whose hold a fault ended is granted again as soon as it can be.
pub fn may_queue_again(holder: &Holder) -> bool {
    holder.keep_alive == KeepAlive::Manual && holder.ttl_seconds.is_none() && !holder.is_dismissed() && !holder.finished
}

/// Whether the key is renewed for it. Pods and scripts work on for a while after they were asked to stop.
pub fn needs_key(holder: &Holder) -> bool {
    holder.stopping.is_none() || holder.finished || holder.pod.is_some() || holder.ttl_seconds.is_some()
}

/// Enters in the draft, to be waited out, every claim that may be at work under a grant which this ledger never made.
pub fn adopt_strays(draft: &mut Ledger, lock: &Lock, roster: &Roster, timer: &Timer) {
    let known: HashSet<_> = lock.ledger.holders.iter().filter_map(|holder| holder.claim_uid.as_ref()).collect();
    let known_pods: HashSet<_> = lock.ledger.holders.iter().filter_map(|holder| holder.pod_uid.as_deref()).collect();
    for entry in roster.iter().filter(|entry| !known.contains(&entry.claim.uid)) {
        let is_earlier =
            |token: &FencingToken| entry.is_foreign_to(&lock.uid) || Some(*token) > lock.ledger.last_fencing_token;
        let pod = entry.pod_uid().filter(|uid| !known_pods.contains(uid)).and_then(|uid| roster.pods.contender(uid));
        let (token, why) = match entry.claim.status.fencing_token.filter(is_earlier) {
            Some(token) => {
                draft.last_fencing_token = draft.last_fencing_token.max(Some(token));
                (token, reason::LOCK_REPLACED)
            }
            None if pod.is_some_and(|pod| pod.progress == Progress::AtWork) => (FencingToken(0), reason::NOT_GRANTED),
            None => continue,
        };
        let holder = Contender::Claim(entry).holder(token, entry.told_lease().unwrap_or(lock.lease()), timer);
        draft.holders.push(Holder { stopping: Some(why.into()), ..holder });
    }
}

/// A claim that must be read from the server: its absence needs proof, or its silence may be that of our watch.
pub fn claim_to_read(ledger: &Ledger, roster: &Roster, timer: &Timer) -> Option<Reference> {
    let holder = ledger.holders.iter().filter(|holder| !holder.finished).find_map(|holder| {
        let (name, uid) = (holder.claim.as_ref()?, holder.claim_uid.as_ref()?);
        let lease = holder.lease();
        let is_due = roster.get(uid).map_or(!roster.is_gone(uid), |entry| {
            holder.beats()
                && timer.passed(entry.heard + lease.recent())
                && entry
                    .last_read
                    .is_none_or(|at| timer.passed(at + lease.retry_interval(at.saturating_duration_since(entry.heard))))
        });
        is_due.then(|| Reference { name: name.clone(), uid: uid.clone() })
    });
    holder.or_else(|| roster.iter().find(|entry| entry.may_be_gone).map(Entry::reference))
}

fn push_bounded<T>(list: &mut Vec<T>, item: T, most: usize) {
    list.push(item);
    list.drain(..list.len().saturating_sub(most));
}
