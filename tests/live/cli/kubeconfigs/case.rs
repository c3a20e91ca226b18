//! One case: files, variables and flags, and what must come of them.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use serde_json::Value;
use xtask::programs::Program;

use super::bed::with;
use crate::harness::DISTLOCK;

/// Runs a command where the folder `account` is a pod's, and no other process can see that.
const IN_POD: &str = "mount -n -t tmpfs tmpfs /var/run
    mkdir -p /var/run/secrets/kubernetes.io
    cp -r ../account /var/run/secrets/kubernetes.io/serviceaccount
    exec \"$@\"";

/// Paths are relative to `HOME`. The commands run in `work`, and the kubeconfig is `kube/config`.
pub struct Draft {
    name: String,
    kubeconfig: Value,
    files: Vec<(String, Vec<u8>)>,
    variables: Vec<(String, String)>,
    flags: Vec<String>,
    input: Input,
}

enum Input {
    Lines,
    Terminal,
}

pub struct Case {
    draft: Draft,
    expected: Outcome,
    /// What distlock must say.
    words: &'static str,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Reached { user: String, namespace: String },
    Allowed,
    MayNotImpersonate(String),
    Refused,
}

struct Run {
    outcome: Outcome,
    said: String,
    /// The JSON values that a plugin has left in the file `notes`.
    notes: Vec<Value>,
}

impl Draft {
    pub fn new(name: &str, kubeconfig: Value) -> Self {
        let (files, variables, flags) = Default::default();
        let draft = Self { name: name.into(), kubeconfig, files, variables, flags, input: Input::Lines };
        draft.env("KUBECONFIG", "../kube/config")
    }

    pub fn top(self, fields: Value) -> Self {
        self.set("", fields)
    }

    pub fn cluster(self, fields: Value) -> Self {
        self.set("/clusters/0/cluster", fields)
    }

    pub fn context(self, fields: Value) -> Self {
        self.set("/contexts/0/context", fields)
    }

    /// Replaces the user.
    pub fn user(mut self, user: Value) -> Self {
        self.kubeconfig["users"][0]["user"] = user;
        self
    }

    pub fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.push((path.into(), content.as_ref().into()));
        self
    }

    /// Replaces the kubeconfig.
    pub fn text(self, content: impl AsRef<[u8]>) -> Self {
        self.file("kube/config", content)
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn at_a_terminal(self) -> Self {
        Self { input: Input::Terminal, ..self }
    }

    pub fn reaches(self, user: &str, namespace: &str) -> Case {
        self.ends(Outcome::Reached { user: user.into(), namespace: namespace.into() }, "")
    }

    pub fn logs_in_as(self, user: &str) -> Case {
        self.reaches(user, "default")
    }

    pub fn gets_in(self) -> Case {
        self.ends(Outcome::Allowed, "")
    }

    pub fn may_not_impersonate(self, resource: &str) -> Case {
        self.ends(Outcome::MayNotImpersonate(resource.into()), "")
    }

    pub fn gets_refused(self, words: &'static str) -> Case {
        self.ends(Outcome::Refused, words)
    }

    fn ends(self, expected: Outcome, words: &'static str) -> Case {
        Case { draft: self, expected, words }
    }

    fn set(mut self, pointer: &str, fields: Value) -> Self {
        let target = self.kubeconfig.pointer_mut(pointer).unwrap();
        *target = with(target.take(), fields);
        self
    }

    fn run(&self, program: &Path, args: &[&str]) -> Run {
        let home = xtask::scratch("case").unwrap();
        let work = home.path().join("work");
        write(&work.join("input"), b"1\n2\n");
        write(&home.path().join("kube/config"), serde_saphyr::to_string(&self.kubeconfig).unwrap().as_bytes());
        for (path, content) in &self.files {
            write(&home.path().join(path), content);
        }

        let mut command = Command::new(program);
        if home.path().join("account").exists() {
            command = Command::new("unshare");
            command.args(["--mount", "--propagation=private", "sh", "-ec", IN_POD, "pod"]).arg(program);
        }
        command.args(args).args(&self.flags).current_dir(&work);
        command.env_clear().env("HOME", home.path()).env("PATH", "/usr/bin:/bin").envs(self.variables.clone());
        let terminal = nix::pty::openpty(None, None).unwrap();
        match self.input {
            Input::Lines => command.stdin(File::open(work.join("input")).unwrap()),
            Input::Terminal => command.stdin(terminal.slave),
        };
        let output = command.output().unwrap();

        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        let outcome =
            if output.status.success() { Outcome::Allowed } else { denial(&said).unwrap_or(Outcome::Refused) };
        let notes = fs::read(work.join("notes")).unwrap_or_default();
        let notes = serde_json::Deserializer::from_slice(&notes).into_iter().map(Result::unwrap).collect();
        Run { outcome, said, notes }
    }
}

impl Case {
    /// What is wrong, if anything.
    pub fn fault(&self) -> Option<String> {
        let Self { draft, expected, words } = self;
        // This is one request, with no discovery before it.
        let control = draft.run(&Program::Kubectl.path().unwrap(), &["create", "configmap", "a", "--dry-run=server"]);
        let ours = draft.run(Path::new(DISTLOCK), &["status"]);
        // kubectl runs a plugin that has failed a second time.
        let notes_agree = match expected {
            Outcome::Refused => control.notes == ours.notes || control.notes == [&ours.notes[..]; 2].concat(),
            _ => control.notes == ours.notes,
        };
        let fault = if control.outcome != *expected {
            format!("the case is wrong: kubectl's outcome is {:?}", control.outcome)
        } else if ours.outcome != *expected {
            format!("distlock's outcome is {:?}", ours.outcome)
        } else if !notes_agree {
            format!("the plugin noted {:?}, but under kubectl {:?}", ours.notes, control.notes)
        } else if !ours.said.contains(words) {
            format!("distlock does not say {words:?}")
        } else if ours.said.contains("not answering") && !words.contains("not answering") {
            "distlock blames a server that answers".into()
        } else if ["eyJ", "hunter2", "PRIVATE KEY"].iter().any(|secret| ours.said.contains(secret)) {
            "distlock shows a secret".into()
        } else {
            return None;
        };
        Some(format!("{}: {fault}\n  kubectl: {}\n  {}", draft.name, control.said.trim(), ours.said.trim()))
    }
}

/// Reads `User "U" cannot VERB resource "R" in API group "G" in the namespace "N"`.
fn denial(said: &str) -> Option<Outcome> {
    let parts: Vec<_> = said.split_once("User \"")?.1.split('"').collect();
    if parts.get(1)?.contains("impersonate") {
        return Some(Outcome::MayNotImpersonate(parts.get(2)?.to_string()));
    }
    let user = parts[0].rsplit(':').next()?;
    Some(Outcome::Reached { user: user.into(), namespace: parts.get(6)?.to_string() })
}

fn write(path: &Path, content: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}
