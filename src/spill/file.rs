//! The seam between a store and its disk, and the real file behind it.

use super::free_space::DiskSpace;
use crate::os::{self, SYSTEM};
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The unit of spill I/O: every offset, length and buffer address is a multiple of it.
pub const BLOCK: usize = 4096;

/// Where a store spills. Implement it to simulate faults, or to use storage of your own.
///
/// Calls come from several threads at once, never for overlapping ranges. The store checks what
/// it reads against a checksum in memory, so wrong bytes become an error and never reach a reader.
/// For a file of yours that is SipHash with a secret key, which is slower than the store's own.
/// An implementation must not call back into the store. An `Interrupted` call is repeated, a failed
/// `discard` is ignored, and any other error reaches whoever needed the write or the read.
pub trait SpillFile: Send + Sync + 'static {
    /// Writes the buffers one after another from `offset`, and returns how many bytes it wrote,
    /// which may be fewer than it was given.
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize>;

    /// Fills the buffers one after another from `offset`, and returns how many bytes it read,
    /// which may be fewer than there is room for, and is 0 at the end of the file.
    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize>;

    /// Gives up the space of a range that holds nothing any more. The range may be written again.
    fn discard(&self, offset: u64, len: u64) -> io::Result<()>;

    /// How full the file's disk is now, if that is known. A store without a
    /// [quota](crate::StoreBuilder::disk_quota) asks before each write, so as to leave room for other
    /// programs. With `None`, the default, it writes until a write fails.
    fn disk_space(&self) -> Option<DiskSpace> {
        None
    }
}

/// A file with no name, which goes with the process however that ends.
///
/// It stays out of the page cache, which a container is charged for: by direct I/O, or where the
/// file system has none by flushing each write and dropping its pages.
#[derive(Debug)]
pub struct TempSpillFile {
    file: File,
    direct: bool,
}

impl TempSpillFile {
    /// Creates the file in `folder`. Fails if the folder is missing or cannot be written.
    pub fn new_in(folder: impl AsRef<Path>) -> io::Result<Self> {
        #[repr(align(4096))]
        struct Aligned([u8; BLOCK]);

        let file = tempfile::tempfile_in(folder)?;
        // Some file systems accept the flag and then refuse our alignment, so try a block.
        let direct = SYSTEM.set_direct(&file, true).is_ok()
            && match os::write_at(&file, &[IoSlice::new(&Aligned([0; BLOCK]).0)], 0) {
                Err(refused) if refused.kind() == io::ErrorKind::InvalidInput => {
                    SYSTEM.set_direct(&file, false)?;
                    false
                }
                _ => true,
            };
        file.set_len(0)?;
        Ok(Self { file, direct })
    }

    /// Whether it is on a file system that is memory, as tmpfs is. Spilling there frees none.
    pub(crate) fn is_in_memory(&self) -> bool {
        SYSTEM.is_in_memory(&self.file)
    }

    /// The open file, for instance to ask how many blocks it takes.
    pub fn as_file(&self) -> &File {
        &self.file
    }
}

impl SpillFile for TempSpillFile {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let written = os::write_at(&self.file, buffers, offset)?;
        if !self.direct {
            // Dirty pages cannot be dropped, and a failed write-back shows only here.
            self.file.sync_data()?;
            SYSTEM.drop_cached(&self.file);
        }
        Ok(written)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        let read = os::read_at(&self.file, buffers, offset)?;
        if !self.direct {
            SYSTEM.drop_cached(&self.file);
        }
        Ok(read)
    }

    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        SYSTEM.punch_hole(&self.file, offset, len)
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        /// The unit of `st_blocks`, whatever the file system's own is.
        const STAT_BLOCK_BYTES: u64 = 512;

        let (total_bytes, free_bytes) = os::file_system_bytes(&self.file).ok()?;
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
            TempSpillFile { file: tempfile::tempfile_in(&folder).unwrap(), direct: false };
        let mut pages = crate::memory::Heap::new().take(1 << 20, 0).unwrap();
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
            assert!(cached(&spill.file) <= 4 << 20, "direct: {}", spill.direct);
        }
    }
}
