//! How a lock is named: `[NAMESPACE/]NAME[:ID]`.

use std::{fmt, str::FromStr};

use sha2::{Digest, Sha256};

pub const MAX_NAME_LENGTH: usize = 63;
pub const MAX_ID_BYTES: usize = 253;
/// The most locks that one command or pod takes together.
pub const MAX_LOCKS: usize = 16;

/// How many hexadecimal digits of an ID's hash go into the name of its lock.
const HASH_DIGITS: usize = 32;

/// A lock as somebody wrote it. Without a namespace, it is in the namespace of whoever takes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LockName {
    pub namespace: Option<String>,
    /// That of a DistributedLock or, with an ID, of a LockTemplate.
    pub name: String,
    pub id: Option<String>,
}

/// A lock with its namespace filled in. Several locks are always taken in this type's order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FullLockName {
    pub namespace: String,
    pub name: String,
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a namespace is 1 to {MAX_NAME_LENGTH} lower-case letters and digits, with '-' between them")]
    Namespace,
    #[error("a name is 1 to {MAX_NAME_LENGTH} lower-case letters and digits, with '-' or '.' between them")]
    Name,
    #[error("an ID is 1 to {MAX_ID_BYTES} bytes of text, with no line break or other control character")]
    Id,
    #[error("the lock {0} is named twice; name it once")]
    Repeated(String),
    #[error("at most {MAX_LOCKS} locks can be taken together")]
    TooMany,
}

impl LockName {
    pub fn new(namespace: Option<&str>, name: &str, id: Option<&str>) -> Result<Self, NameError> {
        if namespace.is_some_and(|namespace| namespace.contains('.') || !is_object_name(namespace, MAX_NAME_LENGTH)) {
            return Err(NameError::Namespace);
        }
        if !is_object_name(name, MAX_NAME_LENGTH) {
            return Err(NameError::Name);
        }
        if id.is_some_and(|id| !(1..=MAX_ID_BYTES).contains(&id.len()) || id.contains(char::is_control)) {
            return Err(NameError::Id);
        }
        Ok(Self { namespace: namespace.map(Into::into), name: name.into(), id: id.map(Into::into) })
    }

    /// The lock that this name means to a claim or a pod in `own_namespace`.
    pub fn resolve(&self, own_namespace: &str) -> FullLockName {
        let namespace = self.namespace.as_deref().unwrap_or(own_namespace).into();
        FullLockName { namespace, name: self.name.clone(), id: self.id.clone() }
    }
}

impl FullLockName {
    /// Its shortest name for somebody in `own_namespace`.
    pub fn relative_to(&self, own_namespace: &str) -> LockName {
        let Self { namespace, name, id } = self.clone();
        LockName { namespace: (namespace != own_namespace).then_some(namespace), name, id }
    }

    /// The name of the DistributedLock. An ID may be any text, so its lock is named by a hash.
    pub fn object_name(&self) -> String {
        let Some(id) = &self.id else { return self.name.clone() };
        let digest = Sha256::digest(format!("{}:{id}", self.name));
        let hash = hex::encode(&digest[..HASH_DIGITS / 2]);
        let prefix = &self.name[..self.name.floor_char_boundary(MAX_NAME_LENGTH - HASH_DIGITS - 1)];
        format!("{}-{hash}", prefix.trim_end_matches(['-', '.']))
    }

    /// What somebody in `own_namespace` is told if the lock is missing. One that does not admit them looks the same.
    pub fn not_found(&self, own_namespace: &str) -> String {
        let Self { namespace, name, id } = self;
        let kind = if id.is_some() { "LockTemplate" } else { "DistributedLock" };
        let causes = if namespace == own_namespace {
            format!("there is no {kind} {name:?} in this namespace; create it, or correct the name")
        } else {
            format!(
                "either there is no {kind} {name:?} in the namespace {namespace}, or its spec.allowedNamespaces does \
                 not select the namespace {own_namespace}; check the name, or ask its owners"
            )
        };
        let rare_cause = ". If neither helps, the operator's log says why it could not create the lock for this ID";
        if id.is_some() { causes + rare_cause } else { causes }
    }
}

/// Puts a set of locks into the one order in which everybody takes them, so that no two sets can deadlock.
pub fn sort_for_taking<T>(
    locks: &mut [T],
    own_namespace: &str,
    name: impl Fn(&T) -> &LockName,
) -> Result<(), NameError> {
    if locks.len() > MAX_LOCKS {
        return Err(NameError::TooMany);
    }
    let full_name = |lock: &T| name(lock).resolve(own_namespace);
    locks.sort_by_cached_key(full_name);
    match locks.windows(2).find(|pair| full_name(&pair[0]) == full_name(&pair[1])) {
        Some(pair) => Err(NameError::Repeated(name(&pair[0]).to_string())),
        None => Ok(()),
    }
}

/// Whether Kubernetes takes this as an object's name. Such a name is safe in a URL and in a selector.
pub fn is_object_name(name: &str, longest: usize) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
    };
    name.len() <= longest && name.split('.').all(is_part)
}

impl FromStr for LockName {
    type Err = NameError;

    /// Everything after the first colon is the ID, exactly as it is written.
    fn from_str(text: &str) -> Result<Self, NameError> {
        let (path, id) = text.split_once(':').map_or((text, None), |(path, id)| (path, Some(id)));
        match path.trim().split_once('/') {
            Some((namespace, name)) => Self::new(Some(namespace), name, id),
            None => Self::new(None, path.trim(), id),
        }
    }
}

impl fmt::Display for LockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        f.write_str(&self.name)?;
        self.id.as_ref().map_or(Ok(()), |id| write!(f, ":{id}"))
    }
}

impl fmt::Display for FullLockName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { namespace, name, id } = self.clone();
        LockName { namespace: Some(namespace), name, id }.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> LockName {
        text.parse().unwrap()
    }

    #[test]
    fn everything_after_the_first_colon_is_the_id() {
        let text = "platform/exports: Acme GmbH/42:b ";
        assert_eq!(name(text), LockName::new(Some("platform"), "exports", Some(" Acme GmbH/42:b ")).unwrap());
        assert_eq!(name(text).to_string(), text);
    }

    #[test]
    fn a_malformed_name_is_refused_by_its_part() {
        let long_id = format!("a:{}", "é".repeat(127));
        for (text, error) in [
            ("", NameError::Name),
            ("a/b/c", NameError::Name),
            ("Exports:1", NameError::Name),
            ("/a", NameError::Namespace),
            ("a.b/c", NameError::Namespace),
            ("a:", NameError::Id),
            ("a:1\n", NameError::Id),
            (&long_id, NameError::Id),
        ] {
            assert_eq!(text.parse::<LockName>(), Err(error), "{text:?}");
        }
    }

    #[test]
    fn the_lock_of_an_id_has_a_valid_name_that_no_build_changes() {
        let object_name = |text: &str| name(text).resolve("a").object_name();
        assert_eq!(object_name("exports:Acme GmbH/42"), "exports-8b9740cac3a1e69f43b70b457c1a552d");
        let long = format!("{}.{}", "a".repeat(29), "b".repeat(33));
        assert!(is_object_name(&object_name(&format!("{long}:1")), MAX_NAME_LENGTH));
    }

    #[test]
    fn a_set_is_ordered_by_resolved_name_and_names_no_lock_twice() {
        let mut set = ["z", "c/a", "b/a:2", "a:10", "a"].map(name);
        sort_for_taking(&mut set, "b", |it| it).unwrap();
        assert_eq!(set.map(|it| it.to_string()), ["a", "a:10", "b/a:2", "z", "c/a"]);
        assert_eq!(sort_for_taking(&mut ["a", "b/a"].map(name), "b", |it| it), Err(NameError::Repeated("a".into())));
    }
}
