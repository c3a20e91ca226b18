//! The images that the tests run. They have the names that the examples use, so those are applied as written.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use xtask::{node::Node, process::output, programs::Program};

use crate::harness::DISTLOCK;

pub const REPOSITORY: &str = "registry.example.com/distlock";
pub const IMAGE: &str = concat!("registry.example.com/distlock:", env!("CARGO_PKG_VERSION"));
const KUBECTL_IMAGE: &str = "registry.k8s.io/kubectl:v1.34.3";

/// Links the binary statically, from the library that cargo has built for these tests.
///
/// `cargo rustc` would build many dependencies again with other features, and overwrite the dynamic binary.
pub fn link_statically(folder: &Path) -> PathBuf {
    let dependencies = Path::new(DISTLOCK).with_file_name("deps");
    let files = fs::read_dir(&dependencies).unwrap().map(|entry| entry.unwrap());
    let libraries = files.filter(|file| {
        file.file_name().to_str().is_some_and(|name| name.starts_with("libdistlock-") && name.ends_with(".rlib"))
    });
    // One is up to date, as cargo has just seen to it, and so is any that is newer.
    let library = libraries.max_by_key(|file| file.metadata().unwrap().modified().unwrap()).unwrap().path();

    let binary = folder.join("distlock");
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args([concat!(env!("CARGO_MANIFEST_DIR"), "/src/main.rs"), "--edition=2024"]);
    rustc.args(["-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    rustc
        .arg(format!("--extern=distlock={}", library.display()))
        .arg(format!("-Ldependency={}", dependencies.display()));
    output(rustc.arg("-o").arg(&binary)).unwrap();
    binary
}

pub fn load_distlock(node: &Node, binary: &Path) {
    node.builder().distlock(IMAGE, env!("CARGO_MANIFEST_DIR").as_ref(), binary).unwrap();
    node.load(IMAGE).unwrap();
}

/// Loads a stand-in for the official image: this machine's kubectl, and the libraries that it needs if any.
pub fn load_kubectl(node: &Node) {
    let kubectl = Program::Kubectl.path().unwrap();
    let libraries = output(Command::new("ldd").arg(&kubectl)).unwrap_or_default();
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    let files: Vec<_> = libraries.map(|path| (Path::new(path), path)).chain([(&*kubectl, "/bin/kubectl")]).collect();
    node.builder().busybox_with(KUBECTL_IMAGE, &files, r#"ENTRYPOINT ["kubectl"]"#).unwrap();
    node.load(KUBECTL_IMAGE).unwrap();
}
