//! What builds and runs containers. These programs call one another, so all come from one set of Debian packages.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::cache::Package;

const PACKAGE: Package =
    Package::Debian(&["containerd", "runc", "containernetworking-plugins", "buildah", "busybox-static"]);

pub struct ContainerTools {
    prefix: PathBuf,
}

impl ContainerTools {
    pub fn install() -> Result<Self> {
        let prefix = PACKAGE.install();
        Ok(Self { prefix: prefix.map_err(|error| anyhow!("containerd and buildah come from Debian, and {error:#}"))? })
    }

    /// A `PATH` with these programs and the system's.
    pub fn search_path(&self) -> Result<OsString> {
        let system = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from);
        Ok(env::join_paths(self.folders().into_iter().chain(system))?)
    }

    /// The folders with the libraries that the system lacked.
    pub fn libraries(&self) -> Result<Vec<PathBuf>> {
        Ok(env::split_paths(&PACKAGE.library_path(&self.prefix)?.unwrap_or_default()).collect())
    }

    pub fn busybox(&self) -> Result<PathBuf> {
        let mut files = self.folders().into_iter().map(|folder| folder.join("busybox"));
        files.find(|file| file.is_file()).context("busybox is not in the packages")
    }

    pub fn network_plugins(&self) -> PathBuf {
        self.prefix.join("lib/cni")
    }

    fn folders(&self) -> [PathBuf; 3] {
        ["bin", "sbin", "../bin"].map(|folder| self.prefix.join(folder))
    }
}
