//! Works under the lock `report` in the kubeconfig's namespace: `cargo run --example guard`.

use std::time::Duration;

use distlock::{
    api::FencingToken,
    client::{Contender, Patience, Request},
};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let client = distlock::transport::connect(&Default::default()).await?;
    let namespace = client.default_namespace().to_owned();
    exclusively(client, &namespace, async |token| {
        println!("writing the report, with the fencing token {token}");
        tokio::time::sleep(Duration::from_secs(1)).await;
    })
    .await
}

pub async fn exclusively(
    client: kube::Client,
    namespace: &str,
    work: impl AsyncFnOnce(FencingToken),
) -> Result<(), Failure> {
    let patience = Patience::UpTo(Duration::from_secs(60));
    let mut contender = Contender::new(client, namespace, Request::new("report").create(), patience);
    let mut guard = contender.acquire(|obstacle| eprintln!("waiting: {obstacle}")).await?;
    // If the lock is in doubt, the work's future is dropped, and so stops before the release says that it has.
    let outcome = tokio::select! {
        () = work(guard.token()) => Ok(()),
        loss = guard.lost() => Err(loss.into()),
    };
    guard.release().await?;
    outcome
}
