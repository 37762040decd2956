//! The frames of a stream, their limits, and the checksums that chain them.

use crate::error::{Error, ErrorKind, Result};
use bytemuck::{Pod, Zeroable};
use std::io::{self, Read, Write};
use twox_hash::XxHash3_64;

pub(super) const MAGIC: [u8; 8] = *b"FOREBAYP";
pub(super) const VERSION: u32 = 1;

/// The most bytes in a description, in a segment's chunk lengths, and in its notes.
const MAX_METADATA: usize = 16 << 20;

const _: () = assert!(cfg!(target_endian = "little"), "streams hold numbers as they lie in memory");

/// Every version of the format starts with a frame of this size, and with its first two fields.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    pub magic: [u8; 8],
    pub version: u32,
    pub description_len: u32,
    /// The stream ends with the segment that completes these.
    pub rows: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SegmentHeader {
    pub rows: u64,
    pub chunks: u32,
    pub notes_len: u32,
}

/// Set in a chunk's length if later segments may refer to it.
pub(super) const SHARED: u64 = 1 << 63;
/// Set with [`SHARED`] in place of a length: the rest is the chunk's place among the stream's shared
/// chunks, and it is not sent again.
pub(super) const REPEATED: u64 = 1 << 62;

/// A count of items of `item_bytes` each, if they are within the limit for `what`.
pub(super) fn limited(count: usize, item_bytes: usize, what: &str) -> Result<u32> {
    if count <= MAX_METADATA / item_bytes {
        return Ok(count as u32);
    }
    let message = format!("a stream's {what} would take more than the limit of 16 MiB");
    Err(Error::new(ErrorKind::TooLarge, message))
}

/// A stream of frames. Each checksum seeds the next, so no frame can be moved, dropped or repeated.
pub(super) struct Frames<S> {
    stream: S,
    checksum: u64,
    /// The bytes read or written so far.
    pub position: u64,
}

impl<S> Frames<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, checksum: 0, position: 0 }
    }

    fn next_checksum(&mut self, frame: &[u8]) -> [u8; 8] {
        self.checksum = XxHash3_64::oneshot_with_seed(self.checksum, frame);
        self.checksum.to_le_bytes()
    }
}

impl<W: Write> Frames<W> {
    pub fn write(&mut self, frame: &[u8]) -> Result<()> {
        for part in [frame, &self.next_checksum(frame)] {
            self.stream.write_all(part).map_err(|cause| Error::io("write an export", cause))?;
            self.position += part.len() as u64;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.stream.flush().map_err(|cause| Error::io("flush an export", cause))
    }
}

impl<R: Read> Frames<R> {
    /// Fills `frame`, and checks it.
    pub fn read(&mut self, frame: &mut [u8]) -> Result<()> {
        self.fill(frame)?;
        self.check(frame)
    }

    /// Reads part of a frame.
    pub fn fill(&mut self, part: &mut [u8]) -> Result<()> {
        self.stream.read_exact(part).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Error::new(ErrorKind::Corrupt, "the stream ends early"),
            _ => Error::io("read an export", cause),
        })?;
        self.position += part.len() as u64;
        Ok(())
    }

    /// Reads the checksum that follows `frame`, and compares it.
    pub fn check(&mut self, frame: &[u8]) -> Result<()> {
        let (end, mut stored) = (self.position, [0; 8]);
        self.fill(&mut stored)?;
        if stored == self.next_checksum(frame) {
            return Ok(());
        }
        let message = format!("the stream is damaged: the checksum at byte {end} does not match");
        Err(Error::new(ErrorKind::Corrupt, message))
    }
}
