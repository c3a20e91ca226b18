//! Who may touch the nodes that distlock makes.

use distlock::{
    api::condition::{FaultKind, READY},
    backend::{Occupant, Secrets},
};
use serde_json::{Value, json};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Error, Permission};

use super::{
    LONG, RECIPES, SINGLE,
    servers::{Outsider, url},
};
use crate::{
    harness::{Site, block_on, unique},
    suite::Rig,
};

#[apply(live)]
fn from_a_top_that_we_make_every_node_is_the_logins_alone() {
    let (app, stranger) = (logged_in("app"), SINGLE.outsider());
    for recipe in RECIPES {
        for key in [format!("/{}", unique()), format!("/{}/locks/a", unique())] {
            let mut owner = rig(&key, Some("app"), json!({"recipe": recipe})).probe(LONG);
            assert!(owner.takes());
            // A new session deletes an ephemeral node and makes it again.
            let mut owner = rig(&key, Some("app"), json!({"recipe": recipe})).resume(&owner.tenure);
            assert_eq!(owner.token(1), 1);
            assert_eq!(owner.inspect().unwrap().warning, None);

            let node = app.lock_node(&key);
            for path in path_to(&node).chain([&*format!("{key}:fencing-token")]) {
                assert_eq!(rights(&app, path), ["app 31"], "{path}");
            }
            assert_eq!(block_on(stranger.0.set_data(&node, b"", None)).map(drop), Err(Error::NoAuth));
            owner.release().unwrap();
        }
    }
}

#[apply(live)]
fn under_an_existing_parent_its_acl_is_passed_on() {
    for recipe in RECIPES {
        let (team, top) = (logged_in("app"), format!("/{}", unique()));
        block_on(team.0.auth("digest", b"other:hunter2")).unwrap();
        make(&team, &top, &[Acl::new(Permission::ALL, AuthId::authed()), Acl::new(Permission::READ, AuthId::anyone())]);

        let key = format!("{top}/locks/a");
        let [mut owner, mut rival] =
            ["app", "other"].map(|it| rig(&key, Some(it), json!({"recipe": recipe})).probe(LONG));
        assert!(owner.takes());
        for path in path_to(&team.lock_node(&key)).chain([&*format!("{key}:fencing-token")]) {
            assert_eq!(rights(&team, path), ["anyone 1", "app 31", "other 31"], "{path}");
        }
        assert!(!rival.takes());
        owner.release().unwrap();
        assert!(rival.takes());
        assert_eq!(rival.token(1), 1);
    }
}

#[apply(live)]
fn a_lock_with_no_login_opens_nothing_that_its_parent_closes() {
    let (outsider, top) = (SINGLE.outsider(), format!("/{}", unique()));
    make(&outsider, &top, &[Acl::new(Permission::ALL, AuthId::new("ip", "127.0.0.1"))]);
    let key = format!("{top}/a");
    assert!(rig(&key, None, json!({})).probe(LONG).takes());
    assert_eq!(rights(&outsider, &outsider.lock_node(&key)), ["127.0.0.1 31"]);
}

/// The server shows the hashes in an ACL only to a login that may administer the node.
#[apply(live)]
fn digest_logins_that_cannot_be_copied_are_left_out_and_told() {
    let (team, key) = (logged_in("app"), format!("/{}", unique()));
    block_on(team.0.auth("digest", b"other:hunter2")).unwrap();
    let cdrw = Permission::CREATE | Permission::DELETE | Permission::READ | Permission::WRITE;
    for path in [&key, &format!("{key}:fencing-token")] {
        make(&team, path, &[Acl::new(cdrw, AuthId::authed())]);
    }
    let [mut owner, mut rival] =
        ["app", "other"].map(|it| rig(&key, Some(it), json!({"recipe": "PersistentSequential"})).probe(LONG));
    assert!(owner.takes());
    assert_eq!(rights(&team, &team.lock_node(&key)), ["app 31"]);

    let inspection = rival.inspect().unwrap();
    assert_eq!(inspection.occupant, Occupant::Other);
    assert!(inspection.warning.unwrap().contains("may not read"));
    assert!(!rival.takes());
    owner.release().unwrap();
    assert!(rival.takes());
}

#[apply(live)]
fn sharing_with_anyone_is_an_option() {
    let closed = format!("/{}/a", unique());
    assert!(rig(&closed, Some("app"), json!({})).probe(LONG).takes());
    let refusal = rig(&closed, None, json!({})).probe(LONG).acquire().unwrap_err();
    assert_eq!(refusal.kind, FaultKind::AccessDenied);

    let open = format!("/{}/a", unique());
    let mut owner = rig(&open, Some("app"), json!({"acl": "Open"})).probe(LONG);
    let mut rival = rig(&open, None, json!({})).probe(LONG);
    assert!(owner.takes());
    assert_eq!(rights(&logged_in("app"), &open), ["anyone 15", "app 31"]);
    assert_eq!(owner.inspect().unwrap().warning, None);
    assert!(!rival.takes());
    owner.release().unwrap();
    assert!(rival.takes());
}

#[apply(live)]
fn nodes_that_are_open_already_still_serve_a_login_with_a_warning() {
    let key = format!("/{}/a", unique());
    let mut anonymous = rig(&key, None, json!({})).probe(LONG);
    assert!(anonymous.takes());
    assert_eq!(anonymous.token(7), 7);
    assert_eq!(anonymous.inspect().unwrap().warning, None);

    let mut owner = rig(&key, Some("app"), json!({})).resume(&anonymous.tenure);
    assert_eq!(owner.token(1), 8);
    assert!(owner.inspect().unwrap().warning.unwrap().contains("open to anyone"));
}

#[apply(live)]
fn a_new_digest_password_disturbs_no_holder_and_works_once_the_acls_name_it() {
    let (site, key) = (Site::new(), format!("/{}", unique()));
    let password = json!({"name": "login", "key": "password"});
    let zookeeper = json!({"url": url(&SINGLE.ports), "username": "app", "passwordFrom": password});
    site.secret("login", &[("password", "hunter2")]);
    site.lock("a", json!({"key": key, "backend": {"zookeeper": zookeeper}, "leaseDurationSeconds": 8}));
    let mut holder = site.hold("a");

    site.secret("login", &[("password", "hunter3")]);
    assert!(site.until_reason("a", READY, "AccessDenied").contains("ACL"));
    site.until_renewed("a", 2);

    let both = logged_in("app");
    block_on(both.0.auth("digest", b"app:hunter3")).unwrap();
    for path in [both.lock_node(&key), key.clone(), format!("{key}:fencing-token")] {
        block_on(both.0.set_acl(&path, &Acls::creator_all(), None)).unwrap();
    }
    site.until_reason("a", READY, "StoreAnswers");
    holder.finish();
    site.hold("a").finish();
}

fn rig(key: &str, user: Option<&str>, mut fields: Value) -> Rig {
    fields["url"] = json!(url(&SINGLE.ports));
    fields["username"] = json!(user);
    let secrets = Secrets { password: user.map(|_| "hunter2".into()), ..Secrets::default() };
    Rig { key: key.into(), ..Rig::open(json!({"zookeeper": fields}), secrets).unwrap() }
}

fn logged_in(user: &str) -> Outsider {
    let outsider = SINGLE.outsider();
    block_on(outsider.0.auth("digest", format!("{user}:hunter2").as_bytes())).unwrap();
    outsider
}

fn make(maker: &Outsider, path: &str, acl: &[Acl]) {
    block_on(maker.0.create(path, b"", &CreateMode::Persistent.with_acls(Acls::new(acl)))).unwrap();
}

/// The node and each of its parents but the root.
fn path_to(node: &str) -> impl Iterator<Item = &str> {
    node.match_indices('/').skip(1).map(|(end, _)| &node[..end]).chain([node])
}

/// Each name in the node's ACL, with its rights as ZooKeeper's bits: 1 is read, 15 all but admin, and 31 all.
fn rights(reader: &Outsider, path: &str) -> Vec<String> {
    let bits = [Permission::READ, Permission::WRITE, Permission::CREATE, Permission::DELETE, Permission::ADMIN];
    let describe = |entry: &Acl| {
        let sum: u32 = (0..bits.len()).filter(|bit| entry.permission().has(bits[*bit])).map(|bit| 1 << bit).sum();
        format!("{} {sum}", entry.id().split(':').next().unwrap())
    };
    let mut rights: Vec<_> = block_on(reader.0.get_acl(path)).unwrap().0.iter().map(describe).collect();
    rights.sort();
    rights.dedup();
    rights
}
