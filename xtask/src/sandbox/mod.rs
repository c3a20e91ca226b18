//! Namespaces in which programs that expect a machine to themselves can run. Needs root.
//!
//! The sandbox has its own network, mounts, process ids and cgroups, and an empty `/run`, `/var/lib` and `/var/log`.
//! When its first process ends, the kernel ends the others and undoes the mounts.

mod cgroups;

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{Pid, geteuid};
use tempfile::TempDir;

use self::cgroups::Cgroups;
pub use self::cgroups::remove_abandoned_cgroups;
use crate::process::{Server, descendants};
use crate::programs::ContainerTools;
use crate::scratch;

const NAMESPACES: [&str; 6] = ["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"];

pub struct Sandbox {
    /// First, so that the processes end before their cgroups and files are removed.
    _keeper: Server,
    first_process: Pid,
    cgroups: Cgroups,
    folder: TempDir,
}

impl Sandbox {
    pub fn start() -> Result<Self> {
        ensure!(geteuid().is_root(), "running containers needs root");
        let (folder, cgroups) = (scratch("sandbox")?, Cgroups::create()?);
        let tools = ContainerTools::install()?;
        // The libraries go into the loader's cache, because buildah runs itself again with no environment.
        let script = format!(
            "{}
            for folder in /run /var/lib /var/log; do mount -n -t tmpfs -o mode=755 tmpfs $folder; done
            ldconfig -X -C /run/ld.so.cache \"$@\"
            mount -n --bind /run/ld.so.cache /etc/ld.so.cache
            mount --make-rshared /
            touch ready
            while :; do sleep 86400 & wait; done",
            cgroups.mount_script()
        );
        let mut command = Command::new("unshare");
        command.args(NAMESPACES).args(["--fork", "--kill-child", "--mount-proc", "--propagation=private"]);
        command.args(["sh", "-ec", &script, "sandbox"]).args(tools.libraries()?);
        cgroups.admit(command.env("PATH", tools.search_path()?).current_dir(&folder))?;
        let keeper = Server::spawn("the sandbox", command, &folder.path().join("sandbox.log"))?;
        keeper.wait_until("its mounts", || folder.path().join("ready").exists())?;
        cgroups.vacate_root()?;
        let children = descendants(Pid::from_raw(keeper.pid().cast_signed()));
        let first_process = *children.first().context("the sandbox ended at once")?;
        Ok(Self { _keeper: keeper, first_process, cgroups, folder })
    }

    /// Where its commands run. It has the same path inside and outside.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A command that runs inside, with the container tools on its `PATH` and nothing else of this environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", ContainerTools::install()?.search_path()?).env("HOME", self.folder());
        command.arg(format!("--target={}", self.first_process)).args(NAMESPACES);
        // The folder is entered from inside, or relative paths would lead to the mounts outside.
        command.args(["env", "--chdir"]).arg(self.folder()).arg(program);
        self.cgroups.admit(&mut command)?;
        Ok(command)
    }

    /// The path by which a file inside is reached from outside.
    pub fn reach(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.first_process).into()
    }

    /// Every process inside, by its id outside.
    pub fn processes(&self) -> Vec<Pid> {
        self.cgroups.processes()
    }

    /// Runs `open` on the sandbox's network. A socket stays on the network that it was made on.
    pub fn on_network<T: Send>(&self, open: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        let network = File::open(format!("/proc/{}/ns/net", self.first_process))?;
        // SAFETY: the descriptor is open, and the call changes only the thread that makes it.
        let enter = || Errno::result(unsafe { libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET) });
        let opened =
            thread::scope(|scope| scope.spawn(|| enter().map_err(io::Error::from).and_then(|_| open())).join());
        Ok(opened.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    }
}
