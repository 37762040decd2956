//! A spill file in memory, whose every request a test can watch, slow down or fail.

use forebay::{DiskSpace, SPILL_BLOCK, SpillFile};
use std::collections::BTreeSet;
use std::io::{self, IoSlice, IoSliceMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Write(usize),
    Read(usize),
}

/// Says how many bytes of a request to move, or fails it.
type Hook = Arc<dyn Fn(Request) -> io::Result<usize> + Send + Sync>;

#[derive(Clone, Default)]
pub struct FakeDisk {
    pub bytes: Arc<Mutex<Vec<u8>>>,
    requests: Arc<Mutex<Vec<Request>>>,
    hook: Arc<Mutex<Option<Hook>>>,
}

impl FakeDisk {
    pub fn on_request(&self, hook: impl Fn(Request) -> io::Result<usize> + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Some(Arc::new(hook));
    }

    pub fn mend(&self) {
        *self.hook.lock().unwrap() = None;
    }

    /// The requests since the previous call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    fn allow(&self, request: Request) -> io::Result<usize> {
        self.requests.lock().unwrap().push(request);
        let hook = self.hook.lock().unwrap().clone();
        hook.map_or(Ok(usize::MAX), |hook| hook(request))
    }
}

fn assert_aligned(buffer: &[u8], offset: u64) {
    assert_eq!(
        [buffer.as_ptr().addr(), buffer.len(), offset as usize].map(|n| n % SPILL_BLOCK),
        [0; 3]
    );
}

impl SpillFile for FakeDisk {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        buffers.iter().for_each(|buffer| assert_aligned(buffer, offset));
        let given = buffers.iter().map(|buffer| &**buffer).collect::<Vec<_>>().concat();
        let len = self.allow(Request::Write(given.len()))?.min(given.len());
        let (mut bytes, end) = (self.bytes.lock().unwrap(), offset as usize + len);
        if bytes.len() < end {
            let zeros = vec![0; end - bytes.len()];
            bytes.extend_from_slice(&zeros);
        }
        bytes[offset as usize..end].copy_from_slice(&given[..len]);
        Ok(len)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        buffers.iter().for_each(|buffer| assert_aligned(buffer, offset));
        let most = self.allow(Request::Read(buffers.iter().map(|buffer| buffer.len()).sum()))?;
        let bytes = self.bytes.lock().unwrap();
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        io::Read::read_vectored(&mut &rest[..rest.len().min(most)], buffers)
    }

    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        let mut bytes = self.bytes.lock().unwrap();
        let end = bytes.len().min((offset + len) as usize);
        bytes[end.min(offset as usize)..end].fill(0);
        Ok(())
    }
}

/// A made-up file system, which spill files share with other programs.
#[derive(Clone)]
pub struct FakeVolume {
    total_bytes: u64,
    used_bytes: Arc<AtomicU64>,
}

impl FakeVolume {
    pub fn new(total_bytes: usize) -> Self {
        Self { total_bytes: total_bytes as u64, used_bytes: Arc::default() }
    }

    pub fn free_bytes(&self) -> usize {
        self.total_bytes.saturating_sub(self.used_bytes.load(Relaxed)) as usize
    }

    /// Has other programs write, or delete, until so much is free.
    pub fn set_free_bytes(&self, bytes: usize) {
        self.used_bytes.store(self.total_bytes - bytes as u64, Relaxed);
    }

    pub fn file(&self) -> impl SpillFile {
        FileOnVolume { volume: self.clone(), data: FakeDisk::default(), blocks: Mutex::default() }
    }
}

struct FileOnVolume {
    volume: FakeVolume,
    data: FakeDisk,
    /// The offsets of the blocks that take space.
    blocks: Mutex<BTreeSet<u64>>,
}

impl SpillFile for FileOnVolume {
    fn write_at(&self, buffers: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let len = self.data.write_at(buffers, offset)?;
        let mut blocks = self.blocks.lock().unwrap();
        let written = (offset..offset + len as u64).step_by(SPILL_BLOCK);
        let added = written.filter(|&block| blocks.insert(block)).count();
        self.volume.used_bytes.fetch_add((added * SPILL_BLOCK) as u64, Relaxed);
        Ok(len)
    }

    fn read_at(&self, buffers: &mut [IoSliceMut<'_>], offset: u64) -> io::Result<usize> {
        self.data.read_at(buffers, offset)
    }

    fn discard(&self, offset: u64, len: u64) -> io::Result<()> {
        let mut blocks = self.blocks.lock().unwrap();
        let removed = blocks.extract_if(offset..offset + len, |_| true).count();
        self.volume.used_bytes.fetch_sub((removed * SPILL_BLOCK) as u64, Relaxed);
        self.data.discard(offset, len)
    }

    fn disk_space(&self) -> Option<DiskSpace> {
        let blocks = self.blocks.lock().unwrap();
        Some(DiskSpace {
            total_bytes: self.volume.total_bytes,
            free_bytes: self.volume.free_bytes() as u64,
            file_bytes: (blocks.len() * SPILL_BLOCK) as u64,
        })
    }
}
