//! The commands of the README and the task pages, typed in order on a cluster that runs pods.

use crate::{
    harness::{page, transcript},
    scene::{Scene, side_by_side},
};

/// Follows a page, whose first command must apply this example.
fn follow((path, example): (&str, &str)) {
    let text = page(path);
    assert_eq!(transcript(&text)[0].0, format!("kubectl apply -f examples/{example}"));
    Scene::new().follow(&text);
}

#[apply(on_node)]
fn the_readme() {
    follow(("README.md", "job.yaml"));
}

/// `teams.md` and `existing-application.md` need a namespace and a Redis of their own. Other tests run their examples.
#[apply(alone_on_node)]
fn the_task_pages() {
    let pages = [
        ("docs/tasks/cronjobs.md", "cronjobs-never-overlap.yaml"),
        ("docs/tasks/deploys.md", "deploy-freeze.yaml"),
        ("docs/tasks/from-code.md", "lock-with-account.yaml"),
        ("docs/tasks/meshes.md", "job-with-sidecar.yaml"),
        ("docs/tasks/migrations.md", "migration.yaml"),
        ("docs/tasks/per-customer.md", "lock-for-each-customer.yaml"),
        ("docs/tasks/several-locks.md", "two-shards.yaml"),
        ("docs/tasks/singletons.md", "singleton-deployment.yaml"),
        ("docs/tasks/stuck-lock.md", "stuck-lock.yaml"),
    ];
    side_by_side(pages, follow);
}
