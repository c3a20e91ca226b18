//! Who may touch the nodes that we make. ZooKeeper passes no ACL on from a parent, so each node needs its own.

use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error, Permission};

use super::{layout::parent_of, session::Session, survey::found};
use crate::api::stores::ZooKeeperAcl;

const ROOT: &str = "/";

const OPEN_TO_ANYONE: &str = "the key's nodes are open to anyone, although a login is set; restrict them and their \
                              parents with setAcl, or set acl to Open if that is intended";

/// The ACL for a new node at `path`. `None` if its parent is missing.
pub async fn for_node(session: &Session, policy: ZooKeeperAcl, path: &str) -> Result<Option<Vec<Acl>>, Error> {
    let parent = parent_of(path);
    let parents_acl = match session.client.get_acl(parent).await {
        Ok((acl, _)) => acl,
        Err(Error::NoNode) => return Ok(None),
        // We may be allowed to create in a node that we may not read.
        Err(Error::NoAuth) if session.has_login => Vec::new(),
        Err(error) => return Err(error),
    };
    let mut acl = match (policy, session.has_login) {
        (ZooKeeperAcl::Open, false) => Acls::anyone_all().to_vec(),
        (ZooKeeperAcl::Open, true) => {
            let all_but_admin = Permission::CREATE | Permission::DELETE | Permission::READ | Permission::WRITE;
            vec![Acl::new(all_but_admin, AuthId::anyone())]
        }
        // The root is open to anyone unless somebody has closed it, so it says nothing of what is meant.
        (ZooKeeperAcl::Inherit, true) if parent == ROOT => Vec::new(),
        (ZooKeeperAcl::Inherit, _) => parents_acl.into_iter().filter(|entry| !is_masked(entry)).collect(),
    };
    if session.has_login {
        acl.extend_from_slice(&Acls::creator_all());
    }
    Ok(Some(acl))
}

/// Tells a lock with a login that anyone may write to `path`, unless it has asked for that.
pub async fn warning(session: &Session, policy: ZooKeeperAcl, path: &str) -> Result<Option<&'static str>, Error> {
    if !session.has_login || policy == ZooKeeperAcl::Open {
        return Ok(None);
    }
    let Some((acl, _)) = found(session.client.get_acl(path).await)? else { return Ok(None) };
    let is_open = acl.iter().any(|entry| entry.scheme() == "world" && entry.permission().has(Permission::WRITE));
    Ok(is_open.then_some(OPEN_TO_ANYONE))
}

/// Whether the server took our client certificate for a login, which it does only if it is set to ask for one.
///
/// This creates nothing, as the node always exists. But the server first checks that the ACL names somebody.
pub async fn is_authenticated(client: &Client) -> Result<bool, Error> {
    match client.create("/zookeeper", &[], &CreateMode::Ephemeral.with_acls(Acls::creator_all())).await {
        Err(Error::InvalidAcl) => Ok(false),
        Ok(_) | Err(Error::NodeExists | Error::NoAuth) => Ok(true),
        Err(error) => Err(error),
    }
}

/// To a reader without the admin right, the server shows an `x` in place of each digest login's hash.
fn is_masked(entry: &Acl) -> bool {
    entry.scheme() == "digest" && entry.id().ends_with(":x")
}
