//! Builds container images with buildah, pulling none.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::output;
use crate::programs::ContainerTools;
use crate::sandbox::Sandbox;
use crate::scratch;

/// What the Dockerfile passes to cargo. The stand-in builder refuses anything else, so the two cannot drift apart.
pub const CARGO_ARGS: [&str; 8] =
    ["rustc", "--locked", "--release", "--bin", "distlock", "--", "-C", "target-feature=+crt-static"];

const STAND_IN: &str = "localhost/stand-in-builder";
const CA_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Its images, and the archives that it writes, last as long as the sandbox.
pub struct Builder<'a>(pub &'a Sandbox);

impl Builder<'_> {
    /// Builds the project's Dockerfile. The Rust image is replaced by a stand-in, whose `cargo` hands over `binary`.
    pub fn distlock(&self, name: &str, workspace: &Path, binary: &Path) -> Result<()> {
        let script = scratch("stand-in")?;
        let cargo = script.path().join("cargo");
        let text = format!(
            "#!/bin/sh -ex
            test \"$*\" = '{}'
            ls Cargo.toml Cargo.lock src/main.rs xtask/Cargo.toml
            test ! -e target
            mkdir -p target/release
            cp /prebuilt target/release/distlock",
            CARGO_ARGS.join(" ")
        );
        fs::write(&cargo, text)?;
        fs::set_permissions(&cargo, Permissions::from_mode(0o755))?;
        let files = [(&*cargo, "/bin/cargo"), (binary, "/prebuilt"), (Path::new(CA_ROOTS), CA_ROOTS)];
        self.busybox_with(STAND_IN, &files, "")?;
        self.build(name, workspace, &[&format!("--build-arg=BUILDER={STAND_IN}")])
    }

    /// Builds an image of busybox and `files`, each a source and its path in the image. `more` ends its Dockerfile.
    pub fn busybox_with(&self, name: &str, files: &[(&Path, &str)], more: &str) -> Result<()> {
        let (context, busybox) = (scratch("image")?, ContainerTools::install()?.busybox()?);
        let root = context.path().join("root");
        for (source, path) in [(&*busybox, "/bin/busybox")].iter().chain(files) {
            let copy = root.join(path.trim_start_matches('/'));
            fs::create_dir_all(copy.parent().unwrap_or(&root))?;
            fs::copy(source, copy).with_context(|| format!("cannot copy {}", source.display()))?;
        }
        for applet in output(Command::new(busybox).arg("--list"))?.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", root.join("bin").join(applet))?;
        }
        fs::write(context.path().join("Dockerfile"), format!("FROM scratch\nCOPY root/ /\nENV PATH=/bin\n{more}\n"))?;
        self.build(name, context.path(), &[])
    }

    /// Writes an image to an uncompressed archive, as `docker save` would.
    pub fn export(&self, name: &str) -> Result<PathBuf> {
        let archive = self.0.folder().join(name.replace(['/', ':'], "-") + ".tar");
        output(self.buildah("push")?.args([name, &format!("docker-archive:{}:{name}", archive.display())]))?;
        Ok(archive)
    }

    fn build(&self, name: &str, context: &Path, args: &[&str]) -> Result<()> {
        let mut command = self.buildah("build")?;
        command.args(["--isolation=chroot", "--pull-never", "--tag", name]).args(args).arg(context);
        output(&mut command).map(drop).with_context(|| format!("cannot build {name}"))
    }

    fn buildah(&self, subcommand: &str) -> Result<Command> {
        // Every image is made here, so none is signed.
        let policy = self.0.folder().join("policy.json");
        fs::write(&policy, r#"{"default": [{"type": "insecureAcceptAnything"}]}"#)?;
        let mut command = self.0.command("buildah")?;
        command.env("TMPDIR", "/var/lib").args(["--storage-driver=vfs", subcommand, "--signature-policy"]).arg(policy);
        Ok(command)
    }
}
