//! A spill file in memory, whose every request a test can watch, slow down or fail.

use forebay::{SPILL_BLOCK, SpillFile};
use std::io::{self, IoSlice, IoSliceMut};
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
