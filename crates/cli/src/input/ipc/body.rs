//! Locates the buffers in the body of an Arrow IPC message, and decompresses them.
//!
//! In a compressed batch, each buffer is compressed separately:
//!
//! ```text
//! i64       the uncompressed length, or -1 if the bytes are stored as they are
//! bytes     an LZ4 or zstd frame
//! ```
//!
//! Arrow's decoder allocates that length without checking it, so a damaged one could abort the
//! process. Here a large length is believed only after that many bytes have come out of the codec.

use std::{
    fs::File,
    io::{BufReader, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_ipc::CompressionType;

use super::MAX_WHOLE_BYTES;
use crate::{input::source::ReaderAt, system_error::ScratchFileError};

/// In place of the uncompressed length, this marks a buffer that was stored as it is.
const NOT_COMPRESSED: i64 = -1;

/// How much of a buffer is decompressed at a time.
const DECOMPRESS_BLOCK_BYTES: u64 = 256 << 10;

/// The body of one message, whose buffers are known to lie within it.
pub struct MessageBody<'a> {
    file: &'a File,
    range: Range<u64>,
    compressed: bool,
    buffers: Vec<StoredBuffer>,
}

/// One buffer as it is in the file.
struct StoredBuffer {
    /// Where its bytes are in the file, after any length prefix.
    range: Range<u64>,
    /// `None` if this buffer is not compressed, even if others of its batch are.
    codec: Option<CompressionType>,
    /// The length that the buffer claims. For a compressed buffer it has not been checked.
    uncompressed_bytes: u64,
}

/// A batch's buffers, uncompressed, as ranges of the input file or of a scratch file.
pub struct UncompressedBuffers {
    pub file: File,
    pub buffers: Vec<Range<u64>>,
}

impl<'a> MessageBody<'a> {
    /// Finds the buffers of `batch`, and fails unless they all lie in `range`, a part of `file`.
    pub fn locate(
        file: &'a File,
        range: Range<u64>,
        batch: arrow_ipc::RecordBatch,
    ) -> Result<Self> {
        let codec = batch.compression().map(|compression| compression.codec());
        let buffers = batch.buffers().into_iter().flatten();
        let buffers = buffers
            .map(|buffer| {
                let within = range_in_file(buffer, &range).context("a buffer lies outside it")?;
                StoredBuffer::new(file, within, codec)
            })
            .collect::<Result<_>>()?;
        Ok(Self { file, range, compressed: codec.is_some(), buffers })
    }

    /// Returns the total size that the buffers claim to have once decompressed.
    pub fn uncompressed_bytes(&self) -> u64 {
        self.buffers.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.uncompressed_bytes))
    }

    /// Reads the body as it is stored, still compressed, for Arrow's decoder.
    pub fn read_whole(&self) -> Result<Buffer> {
        // The decoder will allocate the claimed lengths. If they are large, prove them first by
        // decompressing each buffer and discarding the result.
        if self.compressed && self.uncompressed_bytes() > MAX_WHOLE_BYTES {
            for buffer in &self.buffers {
                buffer.decompress(self.file, |_| Ok(()))?;
            }
        }
        Ok(read_aligned(self.file, self.range.clone())?.into())
    }

    /// Makes the buffers readable at any offset.
    ///
    /// Uncompressed buffers stay in the input file. Compressed ones are decompressed to an unnamed
    /// file in `dir`, because a codec cannot start in the middle of a frame.
    pub fn decompress(self, dir: &Path) -> Result<UncompressedBuffers> {
        if !self.compressed {
            let buffers = self.buffers.into_iter().map(|buffer| buffer.range).collect();
            return Ok(UncompressedBuffers { file: self.file.try_clone()?, buffers });
        }
        let failed = || ScratchFileError::new("unpack a large batch", dir);
        let mut file = tempfile::tempfile_in(dir).with_context(failed)?;
        let mut buffers = Vec::new();
        let mut end = 0;
        for buffer in &self.buffers {
            buffer.decompress(self.file, |bytes| file.write_all(bytes).with_context(failed))?;
            buffers.push(end..end + buffer.uncompressed_bytes);
            end += buffer.uncompressed_bytes;
        }
        Ok(UncompressedBuffers { file, buffers })
    }
}

/// Returns where `buffer` is in the file, or `None` if it does not lie within `body`.
fn range_in_file(buffer: &arrow_ipc::Buffer, body: &Range<u64>) -> Option<Range<u64>> {
    let start = body.start.checked_add(buffer.offset().try_into().ok()?)?;
    let end = start.checked_add(buffer.length().try_into().ok()?)?;
    (end <= body.end).then_some(start..end)
}

impl StoredBuffer {
    /// Describes the buffer at `range`, reading its length prefix if the batch has a `codec`.
    fn new(file: &File, range: Range<u64>, codec: Option<CompressionType>) -> Result<Self> {
        let raw = |range: Range<u64>| Self {
            uncompressed_bytes: range.end - range.start,
            range,
            codec: None,
        };
        if codec.is_none() || range.is_empty() {
            return Ok(raw(range));
        }
        let mut prefix = [0; 8];
        let payload = range.start + prefix.len() as u64..range.end;
        ensure!(payload.start <= payload.end, "a compressed buffer has no length");
        file.read_exact_at(&mut prefix, range.start)?;
        Ok(match i64::from_le_bytes(prefix) {
            NOT_COMPRESSED => raw(payload),
            0 => raw(payload.start..payload.start),
            length @ 1.. => {
                Self { range: payload, codec, uncompressed_bytes: length.unsigned_abs() }
            }
            length => bail!("a buffer claims {length} bytes"),
        })
    }

    /// Passes the uncompressed content to `take` a block at a time, and fails unless it has exactly
    /// the claimed length.
    fn decompress(&self, file: &File, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let stored = ReaderAt { file, position: self.range.start };
        let stored = BufReader::new(stored.take(self.range.end - self.range.start));
        let content: Box<dyn Read> = match self.codec {
            None => Box::new(stored),
            Some(CompressionType::LZ4_FRAME) => {
                Box::new(lz4_flex::frame::FrameDecoder::new(stored))
            }
            Some(CompressionType::ZSTD) => Box::new(zstd::Decoder::with_buffer(stored)?),
            Some(other) => bail!("its compression is {other:?}"),
        };
        // Allow one byte more than is claimed. Exactly that byte is left over if the claim is true,
        // and a buffer that is too long is cut short.
        let mut content = content.take(self.uncompressed_bytes + 1);
        let mut block = vec![0; content.limit().min(DECOMPRESS_BLOCK_BYTES) as usize];
        while let length @ 1.. = content.read(&mut block)? {
            take(&block[..length])?;
        }
        ensure!(
            content.limit() == 1,
            "a buffer does not unpack to the {} bytes it claims",
            self.uncompressed_bytes
        );
        Ok(())
    }
}

/// Reads `range` of `file` into memory that is aligned for any Arrow type.
///
/// This allocates the range's length, so the caller must have checked that it lies within the file.
pub fn read_aligned(file: &File, range: Range<u64>) -> Result<MutableBuffer> {
    let mut bytes = MutableBuffer::from_len_zeroed(usize::try_from(range.end - range.start)?);
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}
