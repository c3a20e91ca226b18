//! Which lock, and the parts of the API in which its objects are.

use std::collections::HashSet;

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LockName {
    pub namespace: String,
    pub name: String,
}

impl LockName {
    /// The lock of this name in the object's namespace.
    pub fn beside(object: &impl ResourceExt, name: &str) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: name.into() }
    }
}

/// Each namespace, or with none named, the whole cluster.
pub fn scopes(namespaces: &[String]) -> Vec<Option<&str>> {
    let named: HashSet<_> = namespaces.iter().map(|namespace| Some(namespace.as_str())).collect();
    if named.is_empty() { vec![None] } else { named.into_iter().collect() }
}

/// Objects are read without their type, so that one which cannot be decoded fails no list.
pub fn untyped<K: Resource<DynamicType = ()>>(client: &Client, namespace: Option<&str>) -> Api<DynamicObject> {
    let kind = ApiResource::erase::<K>(&());
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind),
        None => Api::all_with(client.clone(), &kind),
    }
}
