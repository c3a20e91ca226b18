//! What a backend is given: the spec, with its Secrets already read. Nothing here is `Debug`, to keep it out of logs.

use crate::api::{condition::Fault, stores::Backend};

#[derive(Clone, PartialEq)]
pub struct Settings {
    /// The lock's namespace. No connection is shared across namespaces.
    pub namespace: String,
    pub backend: Backend,
    pub secrets: Secrets,
}

/// The values behind `urlFrom`, `passwordFrom` and `tls`, without their final line endings.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Secrets {
    pub url: Option<String>,
    pub password: Option<String>,
    pub sentinel_password: Option<String>,
    pub tls: Option<Tls>,
}

/// PEM text. Its presence demands TLS with a verified server, whatever the URL says.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// Without it, the system's roots are trusted.
    pub ca: Option<String>,
    /// A client certificate and its key.
    pub identity: Option<(String, String)>,
}

impl Settings {
    /// The address, from `urlFrom` or else from the `url` given, without the white space around it.
    pub fn url<'a>(&'a self, inline: &'a Option<String>) -> Result<&'a str, Fault> {
        let url = self.secrets.url.as_ref().or(inline.as_ref()).map(|url| url.trim());
        url.filter(|url| !url.is_empty())
            .ok_or_else(|| Fault::invalid("the backend's url is empty; set url or urlFrom"))
    }
}
