//! Child processes that never outlive their starter.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::lchown;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, geteuid, getppid};

/// Long enough for a database's first start on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const NOBODY: u32 = 65534;

/// A background process. It is killed on drop, and when the process that started it dies.
pub struct Server {
    name: String,
    log: PathBuf,
    /// `None` once killed. Until then the child is left unreaped, so its id cannot pass to another process.
    child: Mutex<Option<Child>>,
    command: Arc<Mutex<Command>>,
}

impl Server {
    /// Starts `command` in its own process group, with no input and both outputs appended to `log`.
    pub fn spawn(name: &str, mut command: Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log);
        let file = file.with_context(|| format!("cannot open {}", log.display()))?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        die_with_this_thread(&mut command, Signal::SIGKILL);
        let server =
            Self { name: name.into(), log: log.into(), child: Mutex::new(None), command: Mutex::new(command).into() };
        server.restart()?;
        Ok(server)
    }

    /// The process id, which changes with each restart. Panics after `kill`.
    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().as_ref().expect("a killed server has no process id").id()
    }

    /// Signals the main process alone.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.leader()?, signal)?)
    }

    /// Stops the process and its descendants. Their sockets stay open.
    pub fn freeze(&self) -> Result<()> {
        let leader = self.leader()?;
        stop_family(leader);
        waitid(Id::Pid(leader), WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)?;
        Ok(())
    }

    pub fn thaw(&self) -> Result<()> {
        let leader = self.leader()?;
        for member in family(leader) {
            let _ = kill(member, Signal::SIGCONT);
        }
        Ok(killpg(leader, Signal::SIGCONT)?)
    }

    /// Kills the process, its group and its descendants, as a power cut would, and waits until they are gone.
    pub fn kill(&self) -> Result<()> {
        let Some(mut child) = self.child.lock().unwrap().take() else { return Ok(()) };
        let leader = Pid::from_raw(child.id().cast_signed());
        let members = stop_family(leader);
        let _ = killpg(leader, Signal::SIGKILL);
        for &member in &members {
            let _ = kill(member, Signal::SIGKILL);
        }
        child.wait()?;
        let deadline = Instant::now() + PATIENCE;
        while members.iter().any(|&member| parent_if_alive(member).is_some()) {
            ensure!(Instant::now() < deadline, "a child of {} outlived SIGKILL", self.name);
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Kills the process if it still runs, and starts the same command again. Does not wait until it serves.
    pub fn restart(&self) -> Result<()> {
        self.kill()?;
        let command = self.command.clone();
        let child = on_lasting_thread(move || command.lock().unwrap().spawn());
        *self.child.lock().unwrap() = Some(child.with_context(|| format!("cannot start {}", self.name))?);
        Ok(())
    }

    /// Everything written so far, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(30)..].join("\n")
    }

    /// How the process ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let Ok(leader) = self.leader() else { return Some(ExitStatus::from_raw(Signal::SIGKILL as i32)) };
        match waitid(Id::Pid(leader), WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) {
            Ok(WaitStatus::Exited(_, code)) => Some(ExitStatus::from_raw(code << 8)),
            Ok(WaitStatus::Signaled(_, signal, _)) => Some(ExitStatus::from_raw(signal as i32)),
            _ => None,
        }
    }

    /// Waits up to two minutes for the process to end.
    pub fn wait(&self) -> Result<ExitStatus> {
        self.wait_until("its exit", || self.exit_status().is_some())?;
        self.exit_status().with_context(|| format!("{} was restarted", self.name))
    }

    /// Polls `condition`. Fails with the end of the log if the process exits first, or after two minutes.
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            // Read first, so that a condition which the exit itself fulfils still counts.
            let exit = self.exit_status();
            if condition() {
                let _ = self.leader().map(doom_shared_memory);
                return Ok(());
            }
            if let Some(status) = exit {
                bail!("{} ended ({status}) during the wait for: {what}\n{}", self.name, self.log_tail());
            }
            ensure!(Instant::now() < deadline, "gave up on {}, waiting for: {what}\n{}", self.name, self.log_tail());
            thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn wait_for_port(&self, port: u16) -> Result<()> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        self.wait_until(&format!("port {port}"), || {
            TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok()
        })
    }

    fn leader(&self) -> Result<Pid> {
        let id = self.child.lock().unwrap().as_ref().map(Child::id);
        Ok(Pid::from_raw(id.with_context(|| format!("{} has been killed", self.name))?.cast_signed()))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// Makes `command` run in `dir` and not as root. Under root it runs as `nobody`, who is given all that `dir` now holds.
pub fn unprivileged(command: &mut Command, dir: &Path) -> Result<()> {
    command.current_dir(dir);
    if geteuid().is_root() {
        give_to_nobody(dir).with_context(|| format!("cannot hand {} to the user nobody", dir.display()))?;
        drop_root(command);
        command.env("HOME", dir);
    }
    Ok(())
}

/// Runs `command` to its end and returns its standard output. If it fails, the error has both outputs.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    die_with_this_thread(command, Signal::SIGKILL);
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{program} failed ({}):\n{}", output.status, (stdout + stderr).trim_end());
    Ok(stdout.into_owned())
}

/// Has the kernel send `signal` to the child when the thread that spawns it ends.
pub fn die_with_this_thread(command: &mut Command, signal: Signal) {
    let starter = Pid::this();
    // Changing user clears the setting, but std does that before it runs this hook.
    let hook = move || {
        prctl::set_pdeathsig(signal)?;
        if getppid() == starter { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the hook makes two async-signal-safe system calls and does not allocate.
    unsafe { command.pre_exec(hook) };
}

/// The living children of `process`, their children, and so on.
pub fn descendants(process: Pid) -> Vec<Pid> {
    family(process).split_off(1)
}

pub(crate) fn drop_root(command: &mut Command) {
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
}

fn give_to_nobody(path: &Path) -> io::Result<()> {
    if path.symlink_metadata()?.is_dir() {
        for entry in fs::read_dir(path)? {
            give_to_nobody(&entry?.path())?;
        }
    }
    lchown(path, Some(NOBODY), Some(NOBODY))
}

/// The parent-death signal follows the spawning thread, and a test's thread may end before its server should.
fn on_lasting_thread<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    type Job = Box<dyn FnOnce() + Send>;
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || jobs.into_iter().for_each(|job| job()));
        sender
    });
    let (reply, result) = mpsc::channel();
    JOBS.send(Box::new(move || drop(reply.send(job())))).expect("the spawning thread never ends");
    result.recv().expect("the spawning thread never ends")
}

/// Has the kernel free the System V segments of `creator` with their last user.
/// A killed PostgreSQL would leave one behind, and a machine has only a few thousand.
fn doom_shared_memory(creator: Pid) {
    for line in fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default().lines() {
        if let [_key, id, _mode, _size, creator_id, _last_user, users, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
            && creator_id == creator.to_string()
            && users != "0"
            && let Ok(id) = id.parse()
        {
            // SAFETY: IPC_RMID does not use the buffer.
            unsafe { libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()) };
        }
    }
}

/// Stops the group first, so that it starts no new process while the rest is being listed.
fn stop_family(leader: Pid) -> Vec<Pid> {
    let _ = killpg(leader, Signal::SIGSTOP);
    let members = family(leader);
    for &member in &members {
        let _ = kill(member, Signal::SIGSTOP);
    }
    members
}

/// `leader` and its descendants. The group is not enough: PostgreSQL gives each connection its own.
fn family(leader: Pid) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    let parents: Vec<_> = processes.filter_map(|process| Some((process, parent_if_alive(process)?))).collect();
    let mut members = vec![leader];
    let mut next = 0;
    while let Some(&member) = members.get(next) {
        members.extend(parents.iter().filter(|(_, parent)| *parent == member).map(|(child, _)| child));
        next += 1;
    }
    members
}

/// The parent of a living process; `None` for one that is gone or a zombie.
fn parent_if_alive(process: Pid) -> Option<Pid> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    fields.next()?.parse().ok().map(Pid::from_raw)
}
