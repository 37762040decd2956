//! A file that takes its name only once it is complete.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, ErrorKind, IsTerminal, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt, PermissionsExt},
    },
    path::{self, Path, PathBuf},
};

use tempfile::{Builder, TempPath};

/// The permissions of a new file, before the umask.
const ORDINARY_MODE: u32 = 0o666;
/// The bytes that gather in the page cache before the disk is asked to start on them.
const WRITEBACK_BYTES: usize = 8 << 20;

/// Bytes on their way to a path.
pub struct Draft {
    file: File,
    target: PathBuf,
    place: Place,
    /// The bytes written since the disk was last asked to start.
    gathered: usize,
}

/// Where the bytes are until they are published.
enum Place {
    /// In the target's folder under no name, so that even a killed process leaves nothing.
    #[cfg(target_os = "linux")]
    Unnamed,
    /// In the target's folder under a hidden name, which a drop removes.
    Hidden(TempPath),
    /// In the target itself: a device or a pipe, which must not be replaced.
    Target,
}

impl Draft {
    fn new(file: File, target: PathBuf, place: Place) -> Self {
        Self { file, target, place, gathered: 0 }
    }

    /// Starts a file for `path`. An existing one lends its permissions; a link is followed.
    pub fn create(path: &Path) -> io::Result<Self> {
        let existing = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && names_a_file(path) => {
                return Self::beside(path::absolute(path)?);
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
            return Ok(Self::new(file, path.to_owned(), Place::Target));
        }
        let draft = Self::beside(fs::canonicalize(path)?)?;
        draft.file.set_permissions(Permissions::from_mode(existing.mode() & 0o777))?;
        Ok(draft)
    }

    /// Writes straight to standard output, unless that is a terminal.
    pub fn standard_output() -> io::Result<Self> {
        if io::stdout().is_terminal() {
            return Err(io::Error::other("it is a terminal; redirect it, or name a file"));
        }
        // A descriptor of our own, since `Stdout` would search the bytes for line ends.
        let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok(Self::new(file, PathBuf::new(), Place::Target))
    }

    fn beside(target: PathBuf) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(file) = unnamed::create(folder(&target)) {
            return Ok(Self::new(file, target, Place::Unnamed));
        }
        // Asked first, because the next error would name a file that the user never did.
        fs::metadata(folder(&target))?;
        let (file, name) = hidden().tempfile_in(folder(&target))?.into_parts();
        Ok(Self::new(file, target, Place::Hidden(name)))
    }

    /// Flushes the bytes to disk, then gives them the target's name in one step.
    pub fn publish(self) -> io::Result<()> {
        if !matches!(self.place, Place::Target) {
            self.file.sync_all()?;
        }
        let name = match self.place {
            Place::Target => return Ok(()),
            Place::Hidden(name) => name,
            // A link cannot replace a file, but a rename can.
            #[cfg(target_os = "linux")]
            Place::Unnamed => hidden()
                .make_in(folder(&self.target), |name| unnamed::link(&self.file, name))?
                .into_temp_path(),
        };
        Ok(name.persist(&self.target)?)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.gathered += written;
        if self.gathered >= WRITEBACK_BYTES {
            self.gathered = 0;
            // Linux starts on the dirty pages and drops the clean ones, so the disk works beside
            // the job and not after it. It is only advice: `publish` reports a failed write.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn hidden() -> Builder<'static, 'static> {
    let mut builder = Builder::new();
    builder.prefix(".forebay-").permissions(Permissions::from_mode(ORDINARY_MODE));
    builder
}

fn folder(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

fn names_a_file(path: &Path) -> bool {
    !path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Devices do not count: both the stream and the report may go to `/dev/null`.
fn is_standard_output(target: &Metadata) -> bool {
    let stdout = io::stdout().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    !target.file_type().is_char_device()
        && stdout.is_ok_and(|stdout| (stdout.dev(), stdout.ino()) == (target.dev(), target.ino()))
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::{
        fs::File,
        io,
        os::fd::AsRawFd,
        path::{Path, PathBuf},
    };

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    /// `None` if the file system has no unnamed files, or there is no `/proc` to name one through.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(super::ORDINARY_MODE);
        let file = File::from(rustix::fs::open(folder, flags, mode).ok()?);
        handle(&file).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }
}
