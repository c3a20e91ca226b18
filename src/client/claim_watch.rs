//! The watch on a claim. It opens before the claim is filed, which saves a far client three round trips.

use std::{
    future::{pending, ready},
    pin::Pin,
};

use futures::{
    StreamExt,
    stream::{BoxStream, Peekable},
};
use kube::Api;

use super::{clock::Moment, obstacle::PROMPT};
use crate::{
    api::LockClaim,
    transport::{self, ApiError},
};

pub type Versions = BoxStream<'static, Result<Option<LockClaim>, ApiError>>;

pub struct ClaimWatch {
    api: Api<LockClaim>,
    /// The name that the claim is to have.
    pub name: String,
    made_at: Moment,
    /// `None` if it has failed.
    early: Option<Peekable<Versions>>,
}

impl ClaimWatch {
    /// Makes no call.
    pub fn new(api: Api<LockClaim>, name: String) -> Self {
        let versions = transport::watch_one(api.clone(), &name, None).enumerate();
        // The list with which it begins may come before the claim, so that absence is no deletion.
        let versions = versions.skip_while(|(place, version)| ready(*place == 0 && matches!(version, Ok(None))));
        let early = versions.map(|(_, version)| version).boxed().peekable();
        Self { api, name, made_at: Moment::now(), early: Some(early) }
    }

    /// Whether it was made so long ago that it may hang on a dead connection.
    pub fn is_stale(&self) -> bool {
        (self.made_at + PROMPT).has_passed()
    }

    /// Does `work`, and meanwhile opens the watch.
    pub async fn open_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = self.open() => never,
        }
    }

    /// The claim's versions, given the one at which it was created. That one may come again.
    pub fn into_versions(self, created: String) -> Versions {
        let is_stale = self.is_stale();
        match self.early {
            Some(early) if !is_stale => early.boxed(),
            _ => transport::watch_one(self.api, &self.name, Some(created)).boxed(),
        }
    }

    /// Never returns. A watch that fails is dropped, as its next list could come before the claim too.
    async fn open<T>(&mut self) -> T {
        if let Some(early) = &mut self.early {
            let first = Pin::new(early).peek().await;
            if !matches!(first, Some(Ok(Some(_)))) {
                self.early = None;
            }
        }
        pending().await
    }
}
