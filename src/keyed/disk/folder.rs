//! Where the disk tier's files are. The simulation has a [`Folder`] of its own, which fails and crashes.

use crate::error::{Error, ErrorKind, Result};
use crate::os;
use crate::spill::DiskSpace;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// The version of the format is in the name, so that no release reads or deletes another's files.
const FOLDER_PREFIX: &str = "forebay-cache-v1-";
/// How many hex digits of the hash of a cache's name follow that.
const NAME_DIGITS: usize = 16;
const PRIVATE_FOLDER: u32 = 0o700;
const PRIVATE_FILE: u32 = 0o600;

pub(crate) trait Folder: Send + Sync {
    /// Whether its files outlive the process.
    fn is_lasting(&self) -> bool;

    fn file_names(&self) -> io::Result<Vec<String>>;

    /// Opens a file, which is created if it is missing.
    fn open(&self, name: &str) -> io::Result<Box<dyn CacheFile>>;

    /// Deletes a file if it is there, in a way that survives a loss of power.
    fn delete(&self, name: &str) -> io::Result<()>;

    /// How full its disk is, if that is known. `own_bytes` is what the cache's files take.
    fn disk_space(&self, own_bytes: u64) -> Option<DiskSpace>;
}

pub(crate) trait CacheFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Makes all earlier writes survive a loss of power.
    fn sync(&self) -> io::Result<()>;
}

impl CacheFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(bytes, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

fn disk_space_at(folder: &Path, file_bytes: u64) -> Option<DiskSpace> {
    let size = os::file_system_size(&File::open(folder).ok()?).ok()?;
    let os::FileSystemSize { total_bytes, free_bytes } = size;
    (total_bytes > 0).then_some(DiskSpace { total_bytes, free_bytes, file_bytes })
}

/// Files with no name, which the system deletes when they are closed.
pub(crate) struct TemporaryFolder(pub PathBuf);

impl Folder for TemporaryFolder {
    fn is_lasting(&self) -> bool {
        false
    }

    fn file_names(&self) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn open(&self, _: &str) -> io::Result<Box<dyn CacheFile>> {
        Ok(Box::new(tempfile::tempfile_in(&self.0)?))
    }

    fn delete(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn disk_space(&self, own_bytes: u64) -> Option<DiskSpace> {
        disk_space_at(&self.0, own_bytes)
    }
}

/// One cache's own folder within the user's, which only this user can enter and only this cache has open.
pub(crate) struct LastingFolder {
    path: PathBuf,
    /// It is locked. The system ends that with the process, however the process ends.
    lock: File,
}

impl LastingFolder {
    pub fn open(parent: &Path, cache_name: &str) -> Result<Self> {
        let digits = blake3::hash(cache_name.as_bytes()).to_hex();
        let failed = |cause| Error::io(format_args!("open a cache in {parent:?}"), cause);
        // The process may change its working folder later.
        let parent = std::path::absolute(parent).map_err(failed)?;
        let path = parent.join(format!("{FOLDER_PREFIX}{}", &digits[..NAME_DIGITS]));
        make_private_folder(&path).map_err(failed)?;
        let lock = open_private_file(&path.join("lock")).map_err(failed)?;
        match lock.try_lock() {
            // The last process may have been killed between deleting a file and syncing that.
            Ok(()) => sync_folder(&path).map_err(failed).map(|()| Self { path, lock }),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
            Err(TryLockError::WouldBlock) => {
                let message = format!(
                    "the cache {cache_name:?} in {parent:?} is open already, in this process or \
                     another. Give each a folder of its own."
                );
                Err(Error::new(ErrorKind::AlreadyExists, message))
            }
        }
    }
}

fn make_private_folder(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(PRIVATE_FOLDER).create(path)?;
    let found = fs::symlink_metadata(path)?;
    // A file that we make shows which user we are.
    if !found.is_dir() || found.uid() != tempfile::tempfile_in(path)?.metadata()?.uid() {
        let why = format!("{path:?} is a link, or another user's");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    }
    fs::set_permissions(path, Permissions::from_mode(PRIVATE_FOLDER))
}

fn open_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(PRIVATE_FILE)
        .open(path)
}

impl Folder for LastingFolder {
    fn is_lasting(&self) -> bool {
        true
    }

    fn file_names(&self) -> io::Result<Vec<String>> {
        let name_of = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        fs::read_dir(&self.path)?.map(|entry| entry.map(name_of)).collect()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn CacheFile>> {
        Ok(Box::new(open_private_file(&self.path.join(name))?))
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        let outcome = fs::remove_file(self.path.join(name));
        let outcome = outcome.or_else(ignore_not_found);
        outcome.and_then(|()| sync_folder(&self.path)).or_else(ignore_not_found)
    }

    fn disk_space(&self, own_bytes: u64) -> Option<DiskSpace> {
        disk_space_at(&self.path, own_bytes)
    }
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn ignore_not_found(error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) }
}

impl Drop for LastingFolder {
    /// Closing the file is not enough while a child that has just been forked shares it.
    fn drop(&mut self) {
        _ = self.lock.unlock();
    }
}
