//! `cargo xtask demo`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use xtask::cluster::Cluster;
use xtask::process::{Server, die_with_this_thread, output};
use xtask::programs::Program;
use xtask::scratch;

use super::{cargo, workspace};

const CONTENDERS: [&str; 3] = ["first", "second", "third"];
const WORK_BEGINS: &str = "migrating, with fencing token";

pub fn run(keep: bool) -> Result<()> {
    for program in [Program::Etcd, Program::KubeApiserver, Program::Kubectl] {
        program.path()?;
    }
    heading("Building distlock");
    let binary = build()?;
    heading("Starting etcd and kube-apiserver on loopback");
    let cluster = Cluster::start()?;
    heading("Installing the CRDs and starting the operator");
    cluster.install_crds(workspace().join("crds"))?;
    let folder = scratch("demo")?;
    let demo = Demo { cluster: &cluster, binary: &binary, folder: folder.path() };
    let operator = demo.start_distlock("operator", &["operator"])?;

    if let Err(error) = demo.take_turns() {
        bail!("{error:#}\n\nThe operator's log:\n{}", operator.log());
    }
    if keep {
        return demo.stay_up(&operator);
    }
    heading("Done. To try it yourself, run `cargo xtask demo --keep` and follow docs/tutorial.md");
    Ok(())
}

fn build() -> Result<PathBuf> {
    // Cargo puts both programs in one folder, wherever its target folder is.
    let binary = env::current_exe()?.with_file_name("distlock");
    let mut command = cargo("build");
    die_with_this_thread(&mut command, Signal::SIGKILL);
    let status = command.args(["--package=distlock", "--bin=distlock"]).status().context("cannot run cargo")?;
    ensure!(status.success(), "distlock did not build");
    Ok(binary)
}

struct Demo<'a> {
    cluster: &'a Cluster,
    binary: &'a Path,
    folder: &'a Path,
}

impl Demo<'_> {
    fn take_turns(&self) -> Result<()> {
        heading("Creating a lock");
        self.show_kubectl(&["apply", "-f", "examples/lock.yaml"])?;
        self.show_kubectl(&["wait", "dlock/migrate", "--for=condition=Ready"])?;

        heading("Three contenders ask for it");
        let mut contenders = Vec::new();
        for (place, name) in CONTENDERS.into_iter().enumerate() {
            let contender = self.start_contender(name)?;
            // One at a time, so that they queue in this order.
            match place {
                0 => self.wait_for_status(&contender, "holder", name)?,
                _ => self.wait_for_status(&contender, "waiting", &place.to_string())?,
            }
            contenders.push(contender);
        }

        for (place, name) in CONTENDERS.into_iter().enumerate() {
            heading(&format!("Turn {}", place + 1));
            let process = &contenders[place].process;
            process.wait_until("its turn", || process.log().contains(WORK_BEGINS))?;
            self.wait_for_status(&contenders[place], "holder", name)?;
            contenders[place..].iter_mut().for_each(Contender::show_new_output);
            self.show_kubectl(&["get", "dlock"])?;
            contenders[place].finish(self.folder)?;
        }

        heading("The lock is free again");
        self.wait_for_status(&contenders[CONTENDERS.len() - 1], "holder", "")?;
        self.show_kubectl(&["get", "dlock"])
    }

    fn start_contender(&self, name: &'static str) -> Result<Contender> {
        // The work lasts until the demo ends the turn, or dies.
        let demo = process::id();
        let work = format!(
            "echo {WORK_BEGINS} $DISTLOCK_FENCING_TOKEN
            until [ -e {name}.done ]; do [ -e /proc/{demo}/cwd ] || exit 1; sleep 0.05; done
            echo finished"
        );
        println!("$ distlock run migrate --holder {name} -- sh -c '...' &");
        let process = self.start_distlock(name, &["run", "migrate", "--holder", name, "--", "sh", "-c", &work])?;
        Ok(Contender { name, process, lines_shown: 0 })
    }

    fn start_distlock(&self, name: &str, args: &[&str]) -> Result<Server> {
        let mut command = Command::new(self.binary);
        self.cluster.aim(command.args(args).current_dir(self.folder));
        Server::spawn(name, command, &self.folder.join(format!("{name}.log")))
    }

    fn wait_for_status(&self, contender: &Contender, field: &str, value: &str) -> Result<()> {
        let format = format!("--output=jsonpath={{.status.{field}}}");
        let read = || output(self.cluster.kubectl().args(["get", "dlock/migrate", "--request-timeout=10s", &format]));
        let what = format!("status.{field} = {value:?}");
        contender.process.wait_until(&what, || read().is_ok_and(|found| found == value))
    }

    fn show_kubectl(&self, args: &[&str]) -> Result<()> {
        println!("$ kubectl {}", args.join(" "));
        let mut command = self.cluster.kubectl();
        command.args(args).arg("--request-timeout=60s").current_dir(workspace()).stdin(Stdio::null());
        print!("{}", output(&mut command)?);
        Ok(())
    }

    fn stay_up(&self, operator: &Server) -> Result<()> {
        // Without it, deleting a namespace would never finish.
        let _controllers = self.cluster.start_controller_manager()?;
        // The tutorial begins by creating this lock.
        heading("Deleting the lock, to leave you an empty cluster");
        self.show_kubectl(&["delete", "dlock/migrate"])?;
        let bin = self.folder.join("bin");
        fs::create_dir(&bin)?;
        symlink(self.binary, bin.join("distlock"))?;
        symlink(Program::Kubectl.path()?, bin.join("kubectl"))?;

        heading("The cluster stays up until you press Ctrl-C. Paste this into another terminal:");
        println!(
            "export KUBECONFIG={} PATH={}:\"$PATH\"

Then follow docs/tutorial.md in that terminal.
This cluster has no nodes: a pod can take a lock, but its containers never start.
The operator's log is {}",
            quoted(self.cluster.kubeconfig()),
            quoted(&bin),
            self.folder.join("operator.log").display(),
        );
        loop {
            for (name, server) in [("the operator", operator), ("kube-apiserver", self.cluster.api_server())] {
                if let Some(status) = server.exit_status() {
                    bail!("{name} ended ({status})\n{}", server.log_tail());
                }
            }
            thread::sleep(Duration::from_millis(500));
        }
    }
}

struct Contender {
    name: &'static str,
    process: Server,
    lines_shown: usize,
}

impl Contender {
    fn show_new_output(&mut self) {
        let log = self.process.log();
        for line in log.split_inclusive('\n').skip(self.lines_shown).filter(|line| line.ends_with('\n')) {
            print!("[{}] {line}", self.name);
            self.lines_shown += 1;
        }
    }

    fn finish(&mut self, folder: &Path) -> Result<()> {
        fs::write(folder.join(format!("{}.done", self.name)), "")?;
        let status = self.process.wait()?;
        self.show_new_output();
        ensure!(status.success(), "the {} contender failed ({status})", self.name);
        Ok(())
    }
}

fn heading(text: &str) {
    println!("\n== {text}");
}

/// One word for a POSIX shell.
fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
