//! Commands for a person to paste. They reach the same cluster and namespace as the one that printed them.

use std::path::Path;

pub struct Hints {
    /// `--context` and `--kubeconfig` as they were given, each after a space.
    pub cluster_flags: String,
    pub namespace: String,
}

impl Hints {
    pub fn distlock(&self, words: &str) -> String {
        format!("{} {words} -n {}{}", program(), self.namespace, self.cluster_flags)
    }

    pub fn kubectl(&self, words: &str) -> String {
        format!("kubectl {words} -n {}{}", self.namespace, self.cluster_flags)
    }

    pub fn kubectl_anywhere(&self, words: &str) -> String {
        format!("kubectl {words}{}", self.cluster_flags)
    }

    pub fn drop_standing_holder(&self, lock: &str) -> String {
        self.kubectl(&format!(
            r#"patch dlock {lock} --type=merge -p '{{"spec":{{"holderPolicy":{{"holder":null}}}}}}'"#
        ))
    }
}

/// What the user typed to start this program.
pub fn program() -> &'static str {
    let is_plugin = std::env::args_os().next().is_some_and(|path| Path::new(&path).ends_with("kubectl-distlock"));
    if is_plugin { "kubectl distlock" } else { "distlock" }
}

/// One word to a shell.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
