//! Keeps a failed system call from being blamed on the data.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// Marks an error as the scratch folder's fault, and not that of the input or the output.
#[derive(Debug)]
pub struct ScratchFailed {
    doing: &'static str,
    dir: PathBuf,
}

impl ScratchFailed {
    /// `doing` completes "could not ...".
    pub fn new(doing: &'static str, dir: &Path) -> Self {
        Self { doing, dir: dir.to_owned() }
    }
}

impl fmt::Display for ScratchFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "could not {} in {}", self.doing, self.dir.display())
    }
}

/// If a system call caused `error`, gives the system's reason alone, or with the scratch folder
/// that it concerns. The layers above that call take every failure for damage, and say so.
pub fn isolate(error: anyhow::Error) -> anyhow::Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let Some(code) = code else { return error };
    let reason = anyhow::Error::from(io::Error::from_raw_os_error(code));
    match error.downcast::<ScratchFailed>() {
        Ok(scratch) => reason.context(scratch),
        Err(_) => reason,
    }
}
