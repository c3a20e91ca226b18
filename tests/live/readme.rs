//! The README and the tutorial, as they are written. `tests/node/manual.rs` types the commands that need a kubelet.

use std::path::Path;

use xtask::{cluster::Cluster, process::output};

use crate::harness::{CLUSTER, Site, blocks, fits, page};

const CHART: &str = "charts/distlock";

/// The word after each `marker`, in lower case.
fn words_after(text: &str, marker: &str) -> Vec<String> {
    let words = text.split(marker).skip(1).filter_map(|rest| rest.split(|it: char| !it.is_alphanumeric()).next());
    words.map(str::to_lowercase).collect()
}

#[test]
fn every_task_that_they_name_exists() {
    let tasks = words_after(include_str!("../../xtask/src/main.rs"), "Task::");
    for path in ["README.md", "docs/tutorial.md"] {
        let named = words_after(&page(path), "cargo xtask ");
        assert!(
            !named.is_empty() && named.iter().all(|name| tasks.contains(name)),
            "{named:?} are not all in {tasks:?}"
        );
    }
}

#[test]
fn output_fits_only_if_no_more_than_times_and_names_differ() {
    let shown = "NAME WAITING AGE\n...\nmigrate 2 5s\n";
    assert!(fits(shown, "NAME   WAITING   AGE\nbackup 0 1s\nmigrate   2   1m3s\n"));
    for printed in ["NAME WAITING AGE\nmigrate 1 5s", "NAME AGE\nmigrate 2 5s", "NAME WAITING AGE\nbackup 2 5s", ""] {
        assert!(!fits(shown, printed), "{printed}");
    }
    assert!(!fits("", "an error"));
}

#[apply(live)]
fn every_manifest_applies() {
    let (site, readme) = (Site::without_operator(&CLUSTER), page("README.md"));
    let manifests = blocks(&readme, "yaml");
    assert!(!manifests.is_empty());
    for manifest in manifests {
        let applied = site.kubectl(&["apply", "--filename=-"], manifest);
        assert!(applied.status.success(), "{manifest}\n{}", String::from_utf8_lossy(&applied.stderr));
    }
}

/// Like the cluster of `cargo xtask demo --keep`, this one has the CRDs and an operator, and no node.
#[apply(live)]
fn the_tutorial_works_when_typed_in_order() {
    let tutorial = page("docs/tutorial.md");
    assert!(tutorial.contains("$ kubectl apply -f examples/pod.yaml"));
    Site::new().follow(&tutorial);
}

#[apply(live)]
fn the_packaged_chart_installs_with_the_flags_shown() {
    // Helm will not take over the CRDs that the shared cluster has.
    let (cluster, folder) = (Cluster::start().unwrap(), xtask::scratch("chart").unwrap());
    let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join(CHART);
    output(cluster.helm().unwrap().arg("package").arg(chart).current_dir(&folder)).unwrap();

    let commands = blocks(&page("README.md"), "sh").concat().replace("\\\n", " ");
    let line = commands.lines().find(|line| line.starts_with("helm install ")).unwrap();
    let line = line.replace(CHART, concat!("./distlock-", env!("CARGO_PKG_VERSION"), ".tgz"));
    output(cluster.helm().unwrap().args(line.split_whitespace().skip(1)).current_dir(&folder)).unwrap();

    output(cluster.kubectl().args(["get", "crd", "distributedlocks.distlock.dev", "lockclaims.distlock.dev"])).unwrap();
    let query = "--output=jsonpath={.items[0].spec.template.spec.containers[0].image}";
    let image = output(cluster.kubectl().args(["get", "deployments", "--all-namespaces", query])).unwrap();
    assert!(!image.is_empty() && commands.contains(&format!("docker push {image}")), "{image} is not pushed");
}
