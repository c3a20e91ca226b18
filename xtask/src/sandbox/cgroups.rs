//! A sandbox's cgroups: one in each hierarchy, which it sees as the root and fills as it likes.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::unistd::Pid;

const ROOT: &str = "/sys/fs/cgroup";

/// Followed by the id of the owning process and a serial number.
const PREFIX: &str = "distlock-xtask-";

/// Where cgroup v2 is the only hierarchy, a cgroup that has processes cannot share out resources. They live here.
const LEAF: &str = "init";

pub(super) struct Cgroups {
    name: String,
    hierarchies: Vec<Hierarchy>,
}

struct Hierarchy {
    mount_point: PathBuf,
    /// As `/proc/self/cgroup` lists them: none for cgroup v2.
    controllers: String,
    /// The cgroup under which sandboxes go.
    parent: PathBuf,
}

impl Cgroups {
    pub(super) fn create() -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        remove_abandoned_cgroups();
        let name = format!("{PREFIX}{}-{}", process::id(), SERIAL.fetch_add(1, Ordering::Relaxed));
        let cgroups = Self { name, hierarchies: hierarchies() };
        for (hierarchy, folder) in cgroups.hierarchies.iter().zip(cgroups.folders()) {
            fs::create_dir(&folder).with_context(|| format!("cannot make the cgroup {}", folder.display()))?;
            if hierarchy.controllers.contains("cpuset") {
                // A new cpuset is empty, and takes no process.
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    fs::write(folder.join(file), fs::read(hierarchy.parent.join(file))?)?;
                }
            }
        }
        Ok(cgroups)
    }

    /// Call once the sandbox has taken these cgroups for its root.
    pub(super) fn vacate_root(&self) -> Result<()> {
        for folder in self.folders().filter(|_| is_unified()) {
            fs::create_dir(folder.join(LEAF))?;
            // Each process that is moved may have started another first.
            while let Some(process) = fs::read_to_string(folder.join("cgroup.procs"))?.lines().next() {
                match fs::write(folder.join(LEAF).join("cgroup.procs"), process) {
                    Err(error) if error.raw_os_error() == Some(nix::libc::ESRCH) => {}
                    moved => moved?,
                }
            }
        }
        Ok(())
    }

    /// Makes `command` start in these cgroups.
    pub(super) fn admit(&self, command: &mut Command) -> Result<()> {
        let open = |folder: PathBuf| {
            let leaf = Some(folder.join(LEAF)).filter(|leaf| leaf.exists());
            File::options().write(true).open(leaf.unwrap_or(folder).join("cgroup.procs"))
        };
        let lists = self.folders().map(open).collect::<Result<Vec<_>, _>>()?;
        // SAFETY: the hook only writes to open files, and does not allocate.
        unsafe { command.pre_exec(move || lists.iter().try_for_each(|mut list| list.write_all(b"0"))) };
        Ok(())
    }

    /// Shell commands for the sandbox's first process, which mount these cgroups in place of the machine's.
    pub(super) fn mount_script(&self) -> String {
        let mut script = format!("umount -n --lazy {ROOT}\n");
        if is_unified() {
            return script + &format!("mount -n -t cgroup2 cgroup2 {ROOT}");
        }
        script += &format!("mount -n -t tmpfs tmpfs {ROOT}\n");
        for Hierarchy { mount_point, controllers, .. } in &self.hierarchies {
            let kind = if controllers.is_empty() { "cgroup2".into() } else { format!("cgroup -o {controllers}") };
            script += &format!("mkdir {mount_point:?}; mount -n -t {kind} cgroup {mount_point:?}\n");
        }
        script
    }

    pub(super) fn processes(&self) -> Vec<Pid> {
        let cgroups = self.folders().take(1).flat_map(|folder| deepest_first(&folder));
        let lists: String = cgroups.filter_map(|cgroup| fs::read_to_string(cgroup.join("cgroup.procs")).ok()).collect();
        lists.lines().filter_map(|id| id.parse().ok()).map(Pid::from_raw).collect()
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        self.hierarchies.iter().map(|hierarchy| hierarchy.parent.join(&self.name))
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.folders().for_each(|folder| remove(&folder));
    }
}

/// Removes the cgroups of sandboxes whose owner ended without running `Drop`. Unlike mounts, they outlast it.
pub fn remove_abandoned_cgroups() {
    for entry in hierarchies().iter().flat_map(|hierarchy| fs::read_dir(&hierarchy.parent)).flatten().flatten() {
        if let Some((owner, _)) = entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.split_once('-'))
            && !Path::new("/proc").join(owner).exists()
        {
            remove(&entry.path());
        }
    }
}

fn hierarchies() -> Vec<Hierarchy> {
    if is_unified() {
        return vec![Hierarchy { mount_point: ROOT.into(), controllers: String::new(), parent: ROOT.into() }];
    }
    let hierarchy = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(':')?;
        let name = if controllers.is_empty() { "unified" } else { controllers.trim_start_matches("name=") };
        let mount_point = Path::new(ROOT).join(name);
        // Beneath this process's own cgroup, whose limits then hold for the sandbox too.
        let parent = Some(mount_point.join(own.trim_start_matches('/'))).filter(|parent| parent.exists())?;
        Some(Hierarchy { mount_point, controllers: controllers.into(), parent })
    };
    fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines().filter_map(hierarchy).collect()
}

fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// Tries for a while, as killed processes take a moment to leave.
fn remove(cgroup: &Path) {
    let deadline = Instant::now() + Duration::from_secs(10);
    while deepest_first(cgroup)
        .iter()
        .any(|it| fs::remove_dir(it).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy))
        && Instant::now() < deadline
    {
        thread::sleep(Duration::from_millis(20));
    }
}

fn deepest_first(cgroup: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(cgroup).into_iter().flatten().flatten().map(|entry| entry.path());
    children.filter(|child| child.is_dir()).flat_map(|child| deepest_first(&child)).chain([cgroup.into()]).collect()
}
