//! The frames of a stream, their limits, and the checksums that chain them.
//!
//! Every frame is followed by an 8-byte hash of it, seeded with the hash of the frame before. So a
//! reader notices a frame that was moved, dropped or repeated, as well as one that was damaged. The
//! checksums guard against accidents only, and `import` validates what passes them.

use crate::error::{Error, ErrorKind, Result};
use bytemuck::{Pod, Zeroable};
use std::io::{self, Read, Write};
use twox_hash::XxHash3_64;

pub(super) const MAGIC: [u8; 8] = *b"FOREBAYP";
pub(super) const STREAM_VERSION: u32 = 1;

/// The most bytes in a description, in a segment's chunk lengths, and in its notes.
const MAX_METADATA_BYTES: usize = 16 << 20;

const _: () = assert!(cfg!(target_endian = "little"), "streams hold numbers as they lie in memory");

/// The first frame. Every version of the format keeps its size and its first two fields, so that
/// any release can tell a version that it does not know from damage.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct StreamHeader {
    pub magic: [u8; 8],
    pub version: u32,
    pub description_len: u32,
    /// The partition's rows. There is no end marker: the stream ends with the segment that
    /// completes them.
    pub rows: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SegmentHeader {
    pub rows: u64,
    pub chunks: u32,
    pub notes_len: u32,
}

/// Set in a chunk's length if the chunk is shared, so that later segments may refer to it.
pub(super) const SHARED: u64 = 1 << 63;
/// Set together with [`SHARED`] for a chunk that was sent earlier and is not sent again. The other
/// bits are then no length, but the chunk's number among the stream's shared chunks.
pub(super) const REPEATED: u64 = 1 << 62;

/// Checks that `count` items of `item_bytes` each are within the limit, and returns the count as a
/// header stores it. `what` names them in the error.
pub(super) fn check_metadata_len(count: usize, item_bytes: usize, what: &str) -> Result<u32> {
    if count <= MAX_METADATA_BYTES / item_bytes {
        return Ok(count as u32);
    }
    let message = format!("a stream's {what} would take more than the limit of 16 MiB");
    Err(Error::new(ErrorKind::TooLarge, message))
}

/// A reader or writer of frames.
pub(super) struct FrameStream<S> {
    stream: S,
    /// The checksum of the latest frame, which seeds the next.
    checksum: u64,
    /// The bytes read or written so far.
    pub position: u64,
}

impl<S> FrameStream<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, checksum: 0, position: 0 }
    }

    fn next_checksum(&mut self, frame: &[u8]) -> [u8; 8] {
        self.checksum = XxHash3_64::oneshot_with_seed(self.checksum, frame);
        self.checksum.to_le_bytes()
    }
}

impl<W: Write> FrameStream<W> {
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

impl<R: Read> FrameStream<R> {
    /// Reads a whole frame into `frame`, and verifies it.
    pub fn read(&mut self, frame: &mut [u8]) -> Result<()> {
        self.read_unchecked(frame)?;
        self.verify(frame)
    }

    /// Reads a frame or part of one. The caller must [`verify`](Self::verify) the frame once it is
    /// whole.
    pub fn read_unchecked(&mut self, part: &mut [u8]) -> Result<()> {
        self.stream.read_exact(part).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => Error::new(ErrorKind::Corrupt, "the stream ends early"),
            _ => Error::io("read an export", cause),
        })?;
        self.position += part.len() as u64;
        Ok(())
    }

    /// Reads the checksum that follows `frame`, and compares it.
    pub fn verify(&mut self, frame: &[u8]) -> Result<()> {
        let end = self.position;
        let mut stored = [0; 8];
        self.read_unchecked(&mut stored)?;
        if stored == self.next_checksum(frame) {
            return Ok(());
        }
        let message = format!("the stream is damaged: the checksum at byte {end} does not match");
        Err(Error::new(ErrorKind::Corrupt, message))
    }
}
