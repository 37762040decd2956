//! Choosing the folder to spill to when the caller names none.
//!
//! The system's temporary folder is the first choice. But on many systems that is tmpfs, where a
//! spilled chunk would still take memory, so a few other well-known folders are tried after it.
//! Each is tested by creating a spill file there, and the first file that is on a disk is kept.

use super::file::TempSpillFile;
use crate::error::{Error, ErrorKind, Result};
use std::env;
use std::path::{Path, PathBuf};

/// The folder that a store spills to by default, for an engine that keeps files of its own there.
///
/// This is the system's temporary folder, unless that is in memory, as on tmpfs, where spilling
/// would free nothing. Then it is the first of `/var/tmp`, `$XDG_CACHE_HOME` and `~/.cache` that is
/// on a disk and can be written. Each call creates and removes a file to find that out.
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

/// The folders that a default spill file may go in.
pub(crate) struct DefaultFolders {
    /// The system's temporary folder, which is tried first.
    pub temporary: PathBuf,
    /// The folders to try, in order, if the temporary folder is in memory.
    pub fallbacks: Vec<PathBuf>,
}

/// The outcome of the search for a default folder.
pub(crate) enum DefaultSpill {
    /// The folder is on a disk, and the file is open in it.
    OnDisk { folder: PathBuf, file: TempSpillFile },
    /// No folder is on a disk. That does not keep a store from being built, since it may never need
    /// to spill. Every attempt to spill should fail with this error.
    NoDisk(Error),
}

impl DefaultFolders {
    /// The folders that the process's environment names.
    pub fn of_this_process() -> Self {
        let candidates = [
            Some(PathBuf::from("/var/tmp")),
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from),
            env::home_dir().map(|home| home.join(".cache")),
        ];
        // An empty or relative variable would send the spill to the working folder, so skip those.
        let fallbacks = candidates.into_iter().flatten().filter(|folder| folder.is_absolute());
        Self { temporary: env::temp_dir(), fallbacks: fallbacks.collect() }
    }

    /// Opens a spill file in the first folder that is on a disk.
    ///
    /// Fails, and tries no fallback, if the temporary folder cannot be written. A mistake in
    /// `TMPDIR` should be reported, and not quietly send the spill somewhere else.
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
