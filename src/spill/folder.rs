//! Choosing the folder to spill to when the caller names none.

use super::file::TempSpillFile;
use crate::error::{Error, ErrorKind, Result};
use std::env;
use std::path::{Path, PathBuf};

/// The folder that a store spills to by default, for an engine that keeps files of its own there.
///
/// It is the system's temporary folder, unless that is in memory, as on tmpfs, where spilling would
/// free nothing. Then it is the first of `/var/tmp`, `$XDG_CACHE_HOME` and `~/.cache` that is on a
/// disk and can be written. Each call creates and removes a file to find that out.
///
/// # Errors
///
/// [`ErrorKind::Io`] if the temporary folder cannot be written, and [`ErrorKind::DiskFull`] if none
/// of the folders is on a disk.
///
/// ```
/// let shuffle_files = tempfile::tempdir_in(forebay::default_spill_dir()?)?;
/// # Ok::<(), forebay::Error>(())
/// ```
pub fn default_spill_dir() -> Result<PathBuf> {
    match DefaultFolders::of_this_process().open()? {
        DefaultSpill::OnDisk { folder, .. } => Ok(folder),
        DefaultSpill::NoDisk(reason) => Err(reason),
    }
}

/// The folders to try, in order.
pub(crate) struct DefaultFolders {
    pub temporary: PathBuf,
    /// For when the temporary folder is in memory.
    pub fallbacks: Vec<PathBuf>,
}

/// What the search has found.
pub(crate) enum DefaultSpill {
    OnDisk {
        folder: PathBuf,
        file: TempSpillFile,
    },
    /// With the error that every attempt to spill should give.
    NoDisk(Error),
}

impl DefaultFolders {
    pub fn of_this_process() -> Self {
        let candidates = [
            Some(PathBuf::from("/var/tmp")),
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from),
            env::home_dir().map(|home| home.join(".cache")),
        ];
        // An empty or relative variable would mean the working folder.
        let fallbacks = candidates.into_iter().flatten().filter(|folder| folder.is_absolute());
        Self { temporary: env::temp_dir(), fallbacks: fallbacks.collect() }
    }

    /// Opens a file in the first folder that is on a disk. A temporary folder that cannot be
    /// written is an error, since a mistake in `TMPDIR` should not send the spill elsewhere unseen.
    pub fn open(self) -> Result<DefaultSpill> {
        let file = open_spill_file(&self.temporary)?;
        if !file.is_in_memory() {
            return Ok(DefaultSpill::OnDisk { folder: self.temporary, file });
        }
        drop(file);
        let mut reasons = vec![format!("{:?} is in memory (tmpfs)", self.temporary)];
        for folder in self.fallbacks {
            match TempSpillFile::new_in(&folder) {
                Ok(file) if !file.is_in_memory() => {
                    return Ok(DefaultSpill::OnDisk { folder, file });
                }
                Ok(_) => reasons.push(format!("{folder:?} is in memory")),
                Err(cause) => reasons.push(format!("{folder:?} cannot be written: {cause}")),
            }
        }
        let message = format!(
            "there is no disk to spill to: {}. Name a spill folder on a disk, or point TMPDIR at one.",
            reasons.join("; ")
        );
        Ok(DefaultSpill::NoDisk(Error::new(ErrorKind::DiskFull, message)))
    }
}

/// As [`TempSpillFile::new_in`], with an error that names the folder.
pub(crate) fn open_spill_file(folder: &Path) -> Result<TempSpillFile> {
    TempSpillFile::new_in(folder)
        .map_err(|cause| Error::io(format_args!("create a spill file in {folder:?}"), cause))
}
