//! Temporary folders.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Names the folder that holds all scratch folders of a run. Whoever sets it removes that folder,
/// since a server kept in a static never runs `Drop`.
pub const SCRATCH_VARIABLE: &str = "XTASK_SCRATCH";

/// A new empty folder, removed on drop.
pub fn scratch(name: &str) -> Result<TempDir> {
    let parent = env::var_os(SCRATCH_VARIABLE).map_or_else(env::temp_dir, PathBuf::from);
    let folder = TempDir::with_prefix_in(format!("{name}-"), &parent)
        .with_context(|| format!("cannot make a folder in {}", parent.display()))?;
    // A server that drops root has to pass through on the way to its data.
    fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
    Ok(folder)
}
