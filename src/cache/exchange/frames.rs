//! The frames of a stream, their limits, and the checksums that chain them.
//!
//! Every frame is followed by an 8-byte hash of it, seeded with the hash of the frame before. So a
//! reader notices a frame that was moved, dropped or repeated, as well as one that was damaged. The
//! checksums guard against accidents only, and `import` validates what passes them.

use crate::error::{Error, ErrorKind, Result};
use bytemuck::{Pod, Zeroable};
use std::hash::Hasher;
use std::io::{self, Read, Write};
use std::ops::Range;
use twox_hash::XxHash3_64;

pub(super) const MAGIC: [u8; 8] = *b"FOREBAYP";
pub(super) const NEWEST_VERSION: u32 = 3;

/// The most bytes in a description, in a segment's chunk lengths, and in its notes.
const MAX_METADATA_BYTES: usize = 16 << 20;

/// A chunk passes between the pool and the stream in slices of this size, through a buffer on the
/// heap. They stay in the processor's cache, and are large enough for a system call.
const SLICE_BYTES: usize = 64 << 10;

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
    /// The slice that is under way.
    slice: Vec<u8>,
}

impl<S> FrameStream<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, checksum: 0, position: 0, slice: Vec::new() }
    }

    fn checksum_of(&self, frame: &[u8]) -> u64 {
        XxHash3_64::oneshot_with_seed(self.checksum, frame)
    }
}

/// The slices of a frame of `len` bytes.
fn slices(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(SLICE_BYTES).map(move |start| start..start + SLICE_BYTES.min(len - start))
}

impl<W: Write> FrameStream<W> {
    pub fn write(&mut self, frame: &[u8]) -> Result<()> {
        self.write_part(frame)?;
        self.write_checksum(self.checksum_of(frame))
    }

    /// Writes a frame of `len` bytes, for which `copy` appends one range after another to a buffer.
    pub fn write_in_slices(
        &mut self,
        len: usize,
        mut copy: impl FnMut(Range<usize>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let mut hasher = XxHash3_64::with_seed(self.checksum);
        let mut slice = std::mem::take(&mut self.slice);
        for range in slices(len) {
            slice.clear();
            copy(range, &mut slice)?;
            hasher.write(&slice);
            self.write_part(&slice)?;
        }
        self.slice = slice;
        self.write_checksum(hasher.finish())
    }

    fn write_checksum(&mut self, checksum: u64) -> Result<()> {
        self.checksum = checksum;
        self.write_part(&checksum.to_le_bytes())
    }

    fn write_part(&mut self, part: &[u8]) -> Result<()> {
        self.stream.write_all(part).map_err(|cause| Error::io("write an export", cause))?;
        self.position += part.len() as u64;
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

    /// Reads a frame of `len` bytes, gives `take` each slice with its start, and then verifies the frame.
    pub fn read_in_slices(
        &mut self,
        len: usize,
        mut take: impl FnMut(&[u8], usize) -> Result<()>,
    ) -> Result<()> {
        let mut hasher = XxHash3_64::with_seed(self.checksum);
        let mut buffer = std::mem::take(&mut self.slice);
        buffer.resize(buffer.len().max(len.min(SLICE_BYTES)), 0);
        for range in slices(len) {
            let slice = &mut buffer[..range.len()];
            self.read_unchecked(slice)?;
            hasher.write(slice);
            take(slice, range.start)?;
        }
        self.slice = buffer;
        self.verify_checksum(hasher.finish())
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
        self.verify_checksum(self.checksum_of(frame))
    }

    fn verify_checksum(&mut self, checksum: u64) -> Result<()> {
        let end = self.position;
        let mut stored = [0; 8];
        self.read_unchecked(&mut stored)?;
        self.checksum = checksum;
        if stored == checksum.to_le_bytes() {
            return Ok(());
        }
        let message = format!("the stream is damaged: the checksum at byte {end} does not match");
        Err(Error::new(ErrorKind::Corrupt, message))
    }
}
