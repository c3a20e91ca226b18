//! Who the API server takes us for.

use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};
use kube::{Api, Client, api::PostParams};

use crate::transport::{self, ApiError};

/// Anybody who can log in may ask.
pub async fn review(client: &Client) -> Result<UserInfo, ApiError> {
    let reviews: Api<SelfSubjectReview> = Api::all(client.clone());
    let review = transport::call(reviews.create(&PostParams::default(), &SelfSubjectReview::default())).await?;
    Ok(review.status.and_then(|status| status.user_info).unwrap_or_default())
}
