//! [`SpillFile`], the interface through which a store reaches its disk, and [`TempSpillFile`], the
//! implementation that it uses by default.
//!
//! A spill file only moves bytes at the offsets that it is given. `Disk` chooses the offsets,
//! completes short reads and writes, and enforces the quota, so an implementation needs no lock
//! and no bookkeeping of its own.

use super::free_space::DiskSpace;
use crate::os::{self, FileSystemSize, IoMode, SYSTEM};
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The unit of spill I/O, in bytes. Every offset, length and buffer address that a [`SpillFile`] is
/// given is a multiple of it, as direct I/O requires.
pub const BLOCK: usize = 4096;

/// Where a store spills. Implement it to simulate faults, or to use storage of your own.
///
/// Calls come from several threads at once, but never for overlapping ranges. An implementation
/// must not call back into the store.
///
/// The store checks what it reads against a checksum that it keeps in memory, so wrong bytes become
/// an error and never reach a reader. If you supply a file, that checksum is SipHash with a secret
/// key, which is slower than the one that the store uses for its own files.
pub trait SpillFile: Send + Sync + 'static {
    /// Writes the buffers one after another from `offset`, and returns how many bytes it wrote.
    /// That may be fewer than it was given, and the store then calls again with the rest.
    ///
    /// # Errors
    ///
    /// After [`Interrupted`](io::ErrorKind::Interrupted) the store repeats the call. After any
    /// other error it tries its other spill files, and if all fail, the caller that needed the
    /// write gets an error. Return [`StorageFull`](io::ErrorKind::StorageFull) to make that
    /// [`DiskFull`](crate::ErrorKind::DiskFull).
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize>;

    /// Fills the buffers one after another from `offset`, and returns how many bytes it read.
    /// That may be fewer than there is room for, and is 0 at the end of the file.
    ///
    /// # Errors
    ///
    /// After [`Interrupted`](io::ErrorKind::Interrupted) the store repeats the call. Any other
    /// error reaches the caller that needed the read.
    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize>;

    /// Gives up the space of a range whose bytes are not needed. The range may be written again.
    ///
    /// # Errors
    ///
    /// The store ignores any error, so storage that cannot give space back may simply fail.
    fn discard(&self, offset: u64, len: u64) -> io::Result<()>;

    /// How full the file's disk is at this moment, if that is known.
    ///
    /// A store without a [quota](crate::StoreBuilder::disk_quota) asks before each write, so as to
    /// leave room for other programs. With `None`, the default, it writes until a write fails.
    fn disk_space(&self) -> Option<DiskSpace> {
        None
    }
}

/// A spill file with no name, which the system deletes when the process ends, however it ends.
///
/// Its bytes stay out of the page cache, because a container is charged for that memory. It uses
/// direct I/O for this. Where the file system has none, it flushes each write and then drops the
/// cached pages.
#[derive(Debug)]
pub struct TempSpillFile {
    file: File,
    mode: IoMode,
}

impl TempSpillFile {
    /// Creates an empty file in `folder`.
    ///
    /// # Errors
    ///
    /// The system's error, if the folder is missing or cannot be written.
    pub fn new_in(folder: impl AsRef<Path>) -> io::Result<Self> {
        let file = tempfile::tempfile_in(folder)?;
        let mode = try_direct_io(&file)?;
        // Take back the block that the trial may have written.
        file.set_len(0)?;
        Ok(Self { file, mode })
    }

    /// Whether the file system lives in memory, as tmpfs does. Spilling there frees no memory.
    pub(crate) fn is_in_memory(&self) -> bool {
        SYSTEM.is_in_memory(&self.file)
    }

    /// The open file, for instance to ask how many blocks it takes.
    pub fn as_file(&self) -> &File {
        &self.file
    }
}

/// Switches `file` to direct I/O if that works, and returns the mode that the file is left in.
fn try_direct_io(file: &File) -> io::Result<IoMode> {
    #[repr(align(4096))]
    struct AlignedBlock([u8; BLOCK]);

    if SYSTEM.set_io_mode(file, IoMode::Direct).is_err() {
        return Ok(IoMode::Buffered);
    }
    // Some file systems accept the flag and then refuse our alignment, so try writing one block.
    match os::write_at(file, &[IoSlice::new(&AlignedBlock([0; BLOCK]).0)], 0) {
        Err(refusal) if refusal.kind() == io::ErrorKind::InvalidInput => {
            SYSTEM.set_io_mode(file, IoMode::Buffered)?;
            Ok(IoMode::Buffered)
        }
        // Any other error, such as a full disk, says nothing against direct I/O.
        _ => Ok(IoMode::Direct),
    }
}

impl SpillFile for TempSpillFile {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let written = os::write_at(&self.file, buffers, offset)?;
        if self.mode == IoMode::Buffered {
            // The kernel cannot drop dirty pages, so flush them first. The flush is also the only
            // place where a failed write-back is reported.
            self.file.sync_data()?;
            SYSTEM.drop_cached_pages(&self.file);
        }
        Ok(written)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        let read = os::read_at(&self.file, buffers, offset)?;
        if self.mode == IoMode::Buffered {
            SYSTEM.drop_cached_pages(&self.file);
        }
        Ok(read)
    }

    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        SYSTEM.punch_hole(&self.file, offset, len)
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        /// The unit of `st_blocks`, whatever the file system's own block size is.
        const STAT_BLOCK_BYTES: u64 = 512;

        let FileSystemSize { total_bytes, free_bytes } = os::file_system_size(&self.file).ok()?;
        let file_bytes = self.file.metadata().ok()?.blocks() * STAT_BLOCK_BYTES;
        // A file system that does not know its size, as is common with FUSE, reports zeros.
        (total_bytes > 0).then_some(DiskSpace { total_bytes, free_bytes, file_bytes })
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// Bytes of the file in the page cache.
    #[allow(unsafe_code)]
    fn cached(file: &File) -> usize {
        let map = memmap2::MmapOptions::new().map_raw_read_only(file).unwrap();
        let mut pages = vec![0u8; map.len().div_ceil(BLOCK)];
        // SAFETY: the range is mapped, and `pages` has a byte for each page of it.
        let status =
            unsafe { libc::mincore(map.as_mut_ptr().cast(), map.len(), pages.as_mut_ptr()) };
        assert_eq!(status, 0);
        pages.iter().filter(|page| **page & 1 == 1).count() * BLOCK
    }

    #[test]
    fn spill_stays_out_of_the_page_cache_with_and_without_direct_io() {
        // Beside the test binary, since the temporary folder may be tmpfs, which is page cache.
        let folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
        let buffered =
            TempSpillFile { file: tempfile::tempfile_in(&folder).unwrap(), mode: IoMode::Buffered };
        let mut pages =
            crate::memory::PageHeap::new(crate::memory::PageSize::of_system(), usize::MAX)
                .take(1 << 20)
                .unwrap();
        if option_env!("FOREBAY_PORTABLE").is_some() {
            return;
        }
        for spill in [TempSpillFile::new_in(&folder).unwrap(), buffered] {
            for n in 0..16 {
                pages.fill(n);
                assert_eq!(
                    spill.write_at(&[IoSlice::new(&pages)], u64::from(n) << 20).unwrap(),
                    1 << 20
                );
            }
            assert_eq!(
                spill.read_at(&mut [IoSliceMut::new(&mut pages)], 3 << 20).unwrap(),
                1 << 20
            );
            assert!(pages.iter().all(|&byte| byte == 3));
            assert!(cached(&spill.file) <= 4 << 20, "{:?}", spill.mode);
        }
    }
}
