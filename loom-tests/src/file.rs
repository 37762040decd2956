//! A spill file in memory.

use forebay::SpillFile;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Uses std's lock, which loom cannot see, so that it orders nothing on the store's behalf.
#[derive(Default)]
pub struct MemoryFile {
    bytes: Mutex<Vec<u8>>,
    failing_reads: AtomicUsize,
}

impl MemoryFile {
    /// A file whose first `count` reads fail.
    pub fn failing_reads(count: usize) -> Self {
        Self { failing_reads: count.into(), ..Self::default() }
    }
}

impl SpillFile for MemoryFile {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let mut bytes = self.bytes.lock().unwrap();
        let mut at = offset as usize;
        for buffer in buffers {
            let len = bytes.len().max(at + buffer.len());
            bytes.resize(len, 0);
            bytes[at..][..buffer.len()].copy_from_slice(buffer);
            at += buffer.len();
        }
        Ok(at - offset as usize)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        if self.failing_reads.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok() {
            return Err(io::Error::other("a planned fault"));
        }
        (&self.bytes.lock().unwrap()[offset as usize..]).read_vectored(buffers)
    }

    /// Wipes the range, so that an extent that is freed too early fails its checksum.
    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        let zeros = vec![0; len as usize];
        self.write_at(&[IoSlice::new(&zeros)], offset).map(drop)
    }
}
