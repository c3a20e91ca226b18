//! Allows one call at a time about each subject, and a pause after one that failed.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub struct InFlight<Subject>(HashMap<Subject, CallState>);

enum CallState {
    Sent,
    Failed { retry_at: Instant },
}

impl<Subject: Eq + Hash> InFlight<Subject> {
    pub fn start(&mut self, subject: Subject) {
        self.0.insert(subject, CallState::Sent);
    }

    pub fn succeed(&mut self, subject: &Subject) {
        self.0.remove(subject);
    }

    pub fn fail(&mut self, subject: Subject, now: Instant) {
        self.0.insert(subject, CallState::Failed { retry_at: now + RETRY_INTERVAL });
    }

    pub fn handle_time(&mut self, now: Instant) {
        self.0.retain(|_, state| state.retry_at().is_none_or(|retry_at| now < retry_at));
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
    }

    pub fn is_free(&self, subject: &Subject) -> bool {
        !self.0.contains_key(subject)
    }

    pub fn has_failed(&self, subject: &Subject) -> bool {
        matches!(self.0.get(subject), Some(CallState::Failed { .. }))
    }

    pub fn sent(&self) -> impl Iterator<Item = &Subject> {
        self.0.iter().filter(|(_, state)| matches!(state, CallState::Sent)).map(|(subject, _)| subject)
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Instant> {
        self.0.values().filter_map(CallState::retry_at)
    }
}

impl<Subject> Default for InFlight<Subject> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl CallState {
    fn retry_at(&self) -> Option<Instant> {
        match self {
            Self::Sent => None,
            Self::Failed { retry_at } => Some(*retry_at),
        }
    }
}
