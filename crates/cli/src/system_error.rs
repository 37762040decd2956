//! Keeps a failed system call from being blamed on the data.
//!
//! The readers add context such as "the footer is damaged" to every error that passes through them.
//! That would mislead if the real cause is a full disk or a missing permission. So at the boundary
//! of [`input`](crate::input) and [`output`](crate::output), [`strip_context`] reduces such an
//! error to the system's own reason.

use std::{
    fmt, io,
    path::{Path, PathBuf},
};

/// Context that marks an error as the scratch folder's fault, and not the input's or the output's.
#[derive(Debug)]
pub struct ScratchFileError {
    action: &'static str,
    dir: PathBuf,
}

impl ScratchFileError {
    /// `action` completes the message "could not ... in `dir`".
    pub fn new(action: &'static str, dir: &Path) -> Self {
        Self { action, dir: dir.to_owned() }
    }
}

impl fmt::Display for ScratchFileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "could not {} in {}", self.action, self.dir.display())
    }
}

/// If a system call caused `error`, returns the system's reason without the context around it.
///
/// A [`ScratchFileError`] is the one context that is kept, since it says which folder to look at.
/// An error with any other cause is returned unchanged.
pub fn strip_context(error: anyhow::Error) -> anyhow::Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let Some(code) = code else { return error };
    let reason = anyhow::Error::from(io::Error::from_raw_os_error(code));
    match error.downcast::<ScratchFileError>() {
        Ok(scratch) => reason.context(scratch),
        Err(_) => reason,
    }
}
