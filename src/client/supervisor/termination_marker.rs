//! A line in the container's termination message that names the claim, for as long as the command runs.
//!
//! The kubelet publishes that message only once this very container has ended. So the line proves, without any clock,
//! that the command has stopped, and the operator need not wait out the lease.

use std::{fs, io::Write, path::Path};

use crate::api::pod;

/// Where the kubelet looks by default. It creates the file, so the file exists only in a pod.
const FILE: &str = "/dev/termination-log";

/// Dropping it takes the line out again.
pub struct TerminationMarker {
    line: String,
}

/// The name of the pod that this process runs in, as far as it can tell. With a wrong name the operator finds no marker,
/// and waits out the lease as it would anywhere else.
pub fn pod_name() -> Option<String> {
    if !Path::new(FILE).is_file() {
        return None;
    }
    nix::unistd::gethostname().ok()?.into_string().ok()
}

impl TerminationMarker {
    /// Returns `None` outside a pod.
    pub fn write(claim: &str) -> Option<Self> {
        let line = pod::termination_marker(claim) + "\n";
        let mut file = fs::OpenOptions::new().append(true).open(FILE).ok()?;
        file.write_all(line.as_bytes()).ok()?;
        Some(Self { line })
    }
}

impl Drop for TerminationMarker {
    fn drop(&mut self) {
        if let Ok(message) = fs::read_to_string(FILE)
            && message.contains(&self.line)
        {
            _ = fs::write(FILE, message.replace(&self.line, ""));
        }
    }
}
