//! The watch on a claim. It opens before the claim is filed, which saves a far client three round trips.

use std::{future::pending, mem, pin::Pin};

use futures::{
    StreamExt,
    stream::{BoxStream, Peekable},
};
use kube::Api;

use crate::{
    api::LockClaim,
    transport::{self, ApiError},
};

pub type Versions = BoxStream<'static, Result<Option<LockClaim>, ApiError>>;

pub struct ClaimWatch {
    api: Api<LockClaim>,
    /// The name that the claim is to have.
    pub name: String,
    stage: Stage,
}

#[derive(Default)]
enum Stage {
    /// A list is to give the version from which to watch.
    Listing(Versions),
    /// That list has shown no claim, so all that follows is news.
    Watching(Pin<Box<Peekable<Versions>>>),
    /// The watch is to begin at the claim's creation.
    #[default]
    Unopened,
}

impl ClaimWatch {
    /// Makes no call.
    pub fn early(api: Api<LockClaim>, name: String) -> Self {
        let stage = Stage::Listing(transport::watch_one(api.clone(), &name, None).boxed());
        Self { api, name, stage }
    }

    pub fn unopened(api: Api<LockClaim>, name: String) -> Self {
        Self { api, name, stage: Stage::Unopened }
    }

    /// Does `work`, and meanwhile opens an early watch.
    pub async fn open_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            never = self.open() => never,
            outcome = work => outcome,
        }
    }

    /// The claim's versions, given the one at which it was created. That one may come again.
    pub fn into_versions(self, created: String) -> Versions {
        match self.stage {
            Stage::Watching(versions) => versions,
            // A grant must not wait for a list, which a busy server may put off.
            Stage::Listing(_) | Stage::Unopened => transport::watch_one(self.api, &self.name, Some(created)).boxed(),
        }
    }

    /// Never returns, and is safe to cancel. A watch that fails is dropped, as it would list again.
    async fn open<T>(&mut self) -> T {
        if let Stage::Listing(versions) = &mut self.stage {
            let listed = versions.next().await;
            if let (Stage::Listing(versions), Some(Ok(None))) = (mem::take(&mut self.stage), listed) {
                self.stage = Stage::Watching(Box::pin(versions.peekable()));
            }
        }
        if let Stage::Watching(versions) = &mut self.stage {
            let first = versions.as_mut().peek().await;
            if !matches!(first, Some(Ok(Some(_)))) {
                self.stage = Stage::Unopened;
            }
        }
        pending().await
    }
}
