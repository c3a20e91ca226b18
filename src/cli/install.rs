//! `distlock install`.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use clap::Args;

use super::{Failure, exit};

const EXAMPLE: &str = "\
Example, in an init container that shares an emptyDir at /tools with the main one:
  distlock install /tools";

#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Install {
    /// The directory to copy `distlock` into; it is created if it is missing
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl Install {
    pub(super) fn main(self) -> Result<u8, Failure> {
        let target = self.directory.join("distlock");
        let draft = self.directory.join(format!(".distlock-{}", uuid::Uuid::new_v4()));
        // A rename shows nobody half a program, and works while an earlier copy runs.
        let installed = fs::create_dir_all(&self.directory)
            .and_then(|()| copy_self(&draft))
            .and_then(|()| fs::rename(&draft, &target));
        installed.map(|()| 0).map_err(|error| {
            _ = fs::remove_file(&draft);
            let way_out = "name a directory that this user can write, such as an emptyDir volume";
            Failure::new(exit::FAILURE, format!("cannot write {}: {error}; {way_out}", target.display()))
        })
    }
}

fn copy_self(path: &Path) -> io::Result<()> {
    let mut copy = File::create_new(path)?;
    io::copy(&mut File::open("/proc/self/exe")?, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(0o755))
}
