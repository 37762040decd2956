//! An output file that appears at its path only once it is complete.
//!
//! A command that fails or is killed must leave an existing file as it was, and the output may be
//! the input itself. So the bytes go to a temporary file in the target's folder, and
//! [`AtomicFile::publish`] renames it over the target. Dropping an [`AtomicFile`] discards it.
//!
//! A file that replaces another is synced first, or a loss of power could take both. A new one is
//! left for the kernel to write in its own time, as other commands leave theirs, unless it has a
//! hidden name meanwhile: that is how NFS is written, which may report a failure only at a sync.
//!
//! A device, a pipe or standard output cannot be replaced by a rename, so it is written directly,
//! with no such promise.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    },
    path::{self, Path, PathBuf},
};

use tempfile::{Builder, TempPath};

/// The permissions of a new file, before the umask.
const NEW_FILE_MODE: u32 = 0o666;
/// The bits of a mode that a replaced file passes on: read, write and execute, but not setuid.
const PERMISSION_BITS: u32 = 0o777;
/// How many bytes may gather in the page cache before the kernel is asked to write them to disk.
const WRITEBACK_BYTES: usize = 8 << 20;

/// A file that is being written, and that replaces its target when it is published.
pub struct AtomicFile {
    file: File,
    target: PathBuf,
    location: Location,
    /// The bytes written since the kernel was last asked to start writing to disk. It is `None` if
    /// there was no file to replace, and so no sync is expected.
    bytes_since_writeback: Option<usize>,
}

/// Where the bytes are until they are published.
enum Location {
    /// In the target's folder under no name, so that even a killed process leaves nothing.
    #[cfg(target_os = "linux")]
    Unnamed,
    /// In the target's folder under a hidden name, which a drop removes.
    Hidden(TempPath),
    /// In the target itself: a device or a pipe, which must not be replaced.
    Target,
}

impl AtomicFile {
    fn new(file: File, target: PathBuf, location: Location) -> Self {
        Self { file, target, location, bytes_since_writeback: None }
    }

    /// Starts a file that will be published at `path`.
    ///
    /// If a file is there already, the new one gets its permissions. If `path` is a symbolic link
    /// to one, the file that it leads to is replaced, and the link stays. Fails if `path` cannot be
    /// written, or is where standard output goes.
    pub fn create(path: &Path) -> io::Result<Self> {
        let existing = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && names_a_file(path) => {
                return Self::temporary_beside(path::absolute(path)?);
            }
            other => other?,
        };
        if is_standard_output(&existing) {
            return Err(io::Error::other(
                "it is standard output, where the report goes; use `--output -` to send the rows there",
            ));
        }
        // A rename would replace a read-only file, so the right to write is tested by opening it.
        let file = File::options().write(true).open(path)?;
        if !existing.is_file() {
            return Ok(Self::new(file, path.to_owned(), Location::Target));
        }
        let replacement = Self::temporary_beside(fs::canonicalize(path)?)?;
        replacement
            .file
            .set_permissions(Permissions::from_mode(existing.mode() & PERMISSION_BITS))?;
        Ok(Self { bytes_since_writeback: Some(0), ..replacement })
    }

    /// Writes straight to standard output.
    pub fn standard_output() -> io::Result<Self> {
        // Use a descriptor of our own, since `Stdout` would search all the bytes for line ends.
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self::new(file, PathBuf::new(), Location::Target))
    }

    /// Creates the temporary file in the folder of `target`, since a rename cannot cross file
    /// systems.
    fn temporary_beside(target: PathBuf) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(file) = unnamed::create(parent_folder(&target)) {
            return Ok(Self::new(file, target, Location::Unnamed));
        }
        // Check that the folder exists first. Otherwise the error would name the hidden file, which
        // the user has never heard of.
        fs::metadata(parent_folder(&target))?;
        let (file, name) = hidden_name_builder().tempfile_in(parent_folder(&target))?.into_parts();
        Ok(Self::new(file, target, Location::Hidden(name)))
    }

    /// Gives the bytes the target's name in one step. They are synced first if the module's rules say so.
    pub fn publish(self) -> io::Result<()> {
        let needs_sync = match self.location {
            Location::Target => false,
            // This is how NFS is written, which may report a failed write only now.
            Location::Hidden(_) => true,
            #[cfg(target_os = "linux")]
            Location::Unnamed => self.target.try_exists()?,
        };
        if needs_sync {
            self.file.sync_all()?;
        }
        let name = match self.location {
            Location::Target => return Ok(()),
            Location::Hidden(name) => name,
            // A link cannot replace an existing file, but a rename can. So the file gets a hidden
            // name first.
            #[cfg(target_os = "linux")]
            Location::Unnamed => hidden_name_builder()
                .make_in(parent_folder(&self.target), |name| unnamed::link(&self.file, name))?
                .into_temp_path(),
        };
        Ok(name.persist(&self.target)?)
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        let Some(unsynced) = &mut self.bytes_since_writeback else { return Ok(written) };
        *unsynced += written;
        if *unsynced >= WRITEBACK_BYTES {
            *unsynced = 0;
            // On this advice Linux starts writing the dirty pages and drops the clean ones. So the
            // disk works while the command does, and the final sync is short. The result can be
            // ignored, because that sync reports any failed write.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Returns a builder of temporary files named `.forebay-*`, with a new file's usual permissions.
fn hidden_name_builder() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".forebay-").permissions(Permissions::from_mode(NEW_FILE_MODE));
    builder
}

fn parent_folder(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

/// Returns `false` if `path` ends in a slash, and so can only be a folder.
fn names_a_file(path: &Path) -> bool {
    !path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Returns whether `target` is the file or pipe that standard output goes to.
///
/// Devices do not count, since both the rows and the report may go to `/dev/null`.
fn is_standard_output(target: &Metadata) -> bool {
    let stdout = io::stdout().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    !target.file_type().is_char_device()
        && stdout.is_ok_and(|stdout| (stdout.dev(), stdout.ino()) == (target.dev(), target.ino()))
}

/// Files that have no name until they are linked into a folder, through Linux's `O_TMPFILE`.
#[cfg(target_os = "linux")]
mod unnamed {
    use std::{
        fs::File,
        io,
        os::fd::AsRawFd,
        path::{Path, PathBuf},
    };

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    /// Creates an unnamed file in `folder`.
    ///
    /// Returns `None` if that fails, as where the file system has no unnamed files, or if there is
    /// no `/proc` through which to name it later.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(super::NEW_FILE_MODE);
        let file = File::from(rustix::fs::open(folder, flags, mode).ok()?);
        proc_path(&file).exists().then_some(file)
    }

    /// Gives an unnamed file the path `name`, which must not exist yet.
    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, proc_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn proc_path(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}
