//! [`ScratchFile`]: a file beside the spill files, for an adapter that needs bytes which it can map.

use super::Store;
use crate::error::Result;
use crate::pool::Pool;
use crate::spill::{Disk, SpillFile, TempSpillFile, open_spill_file, write_all};
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// A file with no name. What is written to it counts as spilled until it is dropped, and it does not keep its store alive.
#[derive(Debug)]
pub struct ScratchFile {
    file: TempSpillFile,
    pool: Weak<Pool>,
    counted_bytes: AtomicU64,
}

impl Store {
    /// A new file in a spill folder. `None` if the store has no folder, or a quota of zero.
    #[doc(hidden)]
    pub fn scratch_file(&self) -> Result<Option<ScratchFile>> {
        let disk = self.pool.disk.as_ref().filter(|disk| !disk.is_switched_off());
        let Some(folder) = disk.and_then(Disk::any_folder) else { return Ok(None) };
        let (file, pool) = (open_spill_file(folder)?, Arc::downgrade(&self.pool));
        Ok(Some(ScratchFile { file, pool, counted_bytes: AtomicU64::new(0) }))
    }
}

impl ScratchFile {
    /// Writes to a part of the file that is still unwritten. The bytes and the offset must be aligned as for a
    /// [`SpillFile`].
    ///
    /// # Errors
    ///
    /// `DiskFull` where a spill would be refused, or if the quota would have no headroom left for deletes. Also `Io`.
    pub fn write_at(&self, blocks: &[u8], offset: u64) -> Result<()> {
        let bytes = blocks.len() as u64;
        if let Some(pool) = self.pool.upgrade()
            && let Some(disk) = &pool.disk
        {
            if disk.quota_left().saturating_sub(blocks.len()) < pool.disk_headroom(disk) {
                return Err(disk.headroom_error());
            }
            disk.count_scratch(bytes, self.counted_bytes.load(Relaxed), self.file.disk_space())?;
            self.counted_bytes.fetch_add(bytes, Relaxed);
        }
        write_all(&self.file, "a scratch file", &[blocks], offset)
    }

    /// The open file.
    pub fn as_file(&self) -> &File {
        self.file.as_file()
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        if let Some(disk) = self.pool.upgrade().as_ref().and_then(|pool| pool.disk.as_ref()) {
            disk.forget_scratch(*self.counted_bytes.get_mut());
        }
    }
}
