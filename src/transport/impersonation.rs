//! The headers with which one user acts as another. kube's own refuse a name that is not ASCII.

use http::{HeaderMap, HeaderName, HeaderValue};
use kube::config::AuthInfo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::ConnectError;

pub fn headers(user: &AuthInfo) -> Result<HeaderMap, ConnectError> {
    let mut headers = HeaderMap::new();
    let mut add = |kind: &str, value: &str| {
        let name = HeaderName::try_from(format!("impersonate-{kind}")).map_err(ConnectError::new)?;
        let invalid = |_| ConnectError(format!("cannot impersonate {value:?}; remove its control characters"));
        headers.append(name, HeaderValue::from_bytes(value.as_bytes()).map_err(invalid)?);
        Ok::<_, ConnectError>(())
    };
    if let Some(name) = &user.impersonate {
        add("user", name)?;
    }
    if let Some(uid) = &user.impersonate_uid {
        add("uid", uid)?;
    }
    for group in user.impersonate_groups.iter().flatten() {
        add("group", group)?;
    }
    for (key, values) in user.impersonate_user_extra.iter().flatten() {
        for value in values {
            add(&format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)), value)?;
        }
    }
    Ok(headers)
}
