//! Which files are read, how they are parsed and merged, and which context and namespace come of it.

use serde_json::{Value, json};

use super::{
    bed::{Bed, with},
    case::Case,
};

pub fn cases(bed: &Bed) -> Vec<Case> {
    [choosing(bed), merging(bed), parsing(bed)].into_iter().flatten().collect()
}

fn choosing(bed: &Bed) -> Vec<Case> {
    let of_two = with(bed.kubeconfig(), json!({"users": users(json!({"token": bed.two}))})).to_string();
    let two_contexts = json!({"contexts": [
        {"name": "here", "context": {"cluster": "here", "user": "me"}},
        {"name": "there", "context": {"cluster": "here", "user": "me", "namespace": "there"}},
    ]});
    vec![
        bed.case("a token").logs_in_as("one"),
        bed.case("the file in HOME").env("KUBECONFIG", "").file(".kube/config", &of_two).logs_in_as("two"),
        bed.case("KUBECONFIG before HOME").file(".kube/config", &of_two).logs_in_as("one"),
        bed.case("the flag before KUBECONFIG").file("work/b", &of_two).flag("--kubeconfig=b").logs_in_as("two"),
        bed.case("an empty flag").flag("--kubeconfig=").flag("--context=").logs_in_as("one"),
        bed.case("a flag that names no file").flag("--kubeconfig=mislaid").gets_refused("mislaid"),
        bed.case("a folder for a file").env("KUBECONFIG", "../kube").gets_refused("../kube"),
        bed.case("no file, so KUBERNETES_MASTER").env("KUBECONFIG", "").logs_in_as("gateway"),
        bed.case("only missing files, and none in HOME is read")
            .env("KUBECONFIG", "mislaid")
            .file(".kube/config", &of_two)
            .logs_in_as("gateway"),
        bed.case("no current context").top(json!({"current-context": null})).logs_in_as("gateway"),
        bed.case("a current context that is gone").top(json!({"current-context": "gone"})).gets_refused("\"gone\""),
        bed.case("--context").top(two_contexts.clone()).flag("--context=there").reaches("one", "there"),
        bed.case("--context, when the current one is gone")
            .top(with(two_contexts, json!({"current-context": "gone"})))
            .flag("--context=there")
            .reaches("one", "there"),
        bed.case("--context that is gone").flag("--context=gone").gets_refused("\"gone\""),
        bed.case("the context's namespace").context(json!({"namespace": "team"})).reaches("one", "team"),
        bed.case("an empty namespace").context(json!({"namespace": ""})).logs_in_as("one"),
        bed.case("--namespace").context(json!({"namespace": "a/b"})).flag("--namespace=own").reaches("one", "own"),
        bed.case("a slash in the namespace").context(json!({"namespace": "a/b"})).gets_refused("\"a/b\""),
        bed.case("POD_NAMESPACE outside a pod").env("POD_NAMESPACE", "ci").logs_in_as("one"),
    ]
}

fn merging(bed: &Bed) -> Vec<Case> {
    let whole = bed.kubeconfig();
    let part = |field: &str| json!({field: whole[field]}).to_string();
    let before = |name: &str, first: Value| {
        bed.case(name).file("work/first", first.to_string()).env("KUBECONFIG", "first:../kube/config")
    };
    let other_context = json!([{"name": "other", "context": {"cluster": "here", "user": "me", "namespace": "other"}}]);
    vec![
        bed.case("a file for each part")
            .file("work/a", part("clusters"))
            .file("work/b", part("users"))
            .file("work/c", part("contexts"))
            .file("work/d", part("current-context"))
            .env("KUBECONFIG", "a:b:c:d")
            .logs_in_as("one"),
        bed.case("missing, empty and repeated entries")
            .file("work/empty", "")
            .env("KUBECONFIG", ":mislaid:empty:/dev/null::../kube/config:../kube/config:")
            .logs_in_as("one"),
        before("the first user wins", json!({"users": users(json!({"token": bed.two}))})).logs_in_as("two"),
        before("a user is taken whole", json!({"users": users(json!({"as": "bob"}))})).gets_refused("no credentials"),
        before("the first current context wins", json!({"current-context": "other", "contexts": other_context}))
            .reaches("one", "other"),
        before("an empty current context hides none", json!({"current-context": ""})).logs_in_as("one"),
        before("a path starts at its own file", json!({"users": users(json!({"tokenFile": "token"}))}))
            .file("work/token", &bed.two)
            .file("kube/token", &bed.one)
            .logs_in_as("two"),
        bed.case("a broken file among good ones")
            .file("work/broken", "users: [")
            .env("KUBECONFIG", "../kube/config:broken")
            .gets_refused("broken"),
    ]
}

fn parsing(bed: &Bed) -> Vec<Case> {
    let whole = bed.kubeconfig();
    let yaml = serde_saphyr::to_string(&whole).unwrap();
    let userless = serde_saphyr::to_string(&with(whole.clone(), json!({"users": null}))).unwrap();
    let with_user = |fields: &str| format!("{userless}users:\n- name: me\n  user:\n    {fields}\n");
    let utf16: Vec<u8> = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (one, two) = (&bed.one, &bed.two);
    let me = &whole["users"][0];
    vec![
        bed.case("JSON with tabs").text(format!("{whole:#}").replace("  ", "\t")).logs_in_as("one"),
        bed.case("Windows line endings").text(yaml.replace('\n', "\r\n")).logs_in_as("one"),
        bed.case("a byte order mark").text(format!("\u{feff}{yaml}")).logs_in_as("one"),
        bed.case("UTF-16, as PowerShell saves").text(utf16).logs_in_as("one"),
        bed.case("a second document").text(format!("---\n{yaml}---\ncurrent-context: gone\n")).logs_in_as("one"),
        bed.case("a repeated key").text(with_user(&format!("token: {one}\n    token: {two}"))).logs_in_as("two"),
        bed.case("a repeated list").text(format!("users: []\n{yaml}")).logs_in_as("one"),
        bed.case("an anchor and a merge key")
            .text(format!("shared: &login\n  token: {two}\n{}", with_user("<<: *login")))
            .logs_in_as("two"),
        bed.case("null and empty fields")
            .user(json!({"token": one, "tokenFile": "", "client-certificate": "", "exec": null, "as-groups": null}))
            .cluster(json!({"certificate-authority": "", "proxy-url": "", "tls-server-name": ""}))
            .logs_in_as("one"),
        bed.case("unknown fields").top(json!({"color": 1})).cluster(json!({"Server": "x"})).logs_in_as("one"),
        bed.case("no kind or apiVersion").top(json!({"kind": null, "apiVersion": null})).logs_in_as("one"),
        bed.case("unused entries that are unusable")
            .top(json!({"users": [me, {"name": "a"}, {"name": "b", "user": {"exec": {"interactiveMode": "Often"}}}]}))
            .logs_in_as("one"),
        bed.case("another kind").top(json!({"kind": "Pod"})).gets_refused("not a Config"),
        bed.case("another apiVersion").top(json!({"apiVersion": "v2"})).gets_refused("not a Config"),
        bed.case("two users of one name").top(json!({"users": [me, me]})).gets_refused("two users"),
        bed.case("a mistake beside a token").text(with_user(&format!("token: \"{one}"))).gets_refused("at line"),
        bed.case("a token where the user belongs").user(json!(one)).gets_refused("the user \"me\""),
        bed.case("a number for a token").user(json!({"token": 1234})).gets_refused("the user \"me\""),
    ]
}

fn users(user: Value) -> Value {
    json!([{"name": "me", "user": user}])
}
