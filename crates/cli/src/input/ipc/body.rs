//! The buffers in a message's body: where they are, and how large they are once unpacked.
//!
//! A compressed buffer starts with its unpacked length, which Arrow's decoder allocates unseen.
//! Here a large length is believed only after that many bytes have come out of the codec.

use std::{
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_ipc::CompressionType;

use super::WHOLE_BYTES;
use crate::system_error::ScratchFailed;

/// In place of the unpacked length, marks a buffer that was stored as it is.
const NOT_COMPRESSED: i64 = -1;

/// The checked layout of one body.
pub struct Body<'a> {
    file: &'a File,
    range: Range<u64>,
    compressed: bool,
    buffers: Vec<Stored>,
}

struct Stored {
    range: Range<u64>,
    codec: Option<CompressionType>,
    unpacked_bytes: u64,
}

/// A batch's buffers, uncompressed, as ranges of a file.
pub struct Unpacked {
    pub file: File,
    pub buffers: Vec<Range<u64>>,
}

impl<'a> Body<'a> {
    /// Checks that the buffers of `batch` lie in `range`, a part of `file`.
    pub fn locate(
        file: &'a File,
        range: Range<u64>,
        batch: arrow_ipc::RecordBatch,
    ) -> Result<Self> {
        let codec = batch.compression().map(|compression| compression.codec());
        let buffers = batch.buffers().into_iter().flatten();
        let buffers = buffers
            .map(|buffer| {
                let within = place(buffer, &range).context("a buffer lies outside it")?;
                Stored::new(file, within, codec)
            })
            .collect::<Result<_>>()?;
        Ok(Self { file, range, compressed: codec.is_some(), buffers })
    }

    /// The size that the buffers claim to have once unpacked.
    pub fn unpacked_bytes(&self) -> u64 {
        self.buffers.iter().fold(0, |sum, buffer| sum.saturating_add(buffer.unpacked_bytes))
    }

    /// Reads the body as it is stored, for Arrow's decoder.
    pub fn read_whole(&self) -> Result<Buffer> {
        if self.compressed && self.unpacked_bytes() > WHOLE_BYTES {
            for buffer in &self.buffers {
                buffer.unpack(self.file, |_| Ok(()))?;
            }
        }
        Ok(read_aligned(self.file, self.range.clone())?.into())
    }

    /// Makes the buffers readable at any offset. Compressed ones go to an unnamed file in `dir`.
    pub fn unpack(self, dir: &Path) -> Result<Unpacked> {
        if !self.compressed {
            let buffers = self.buffers.into_iter().map(|buffer| buffer.range).collect();
            return Ok(Unpacked { file: self.file.try_clone()?, buffers });
        }
        let failed = || ScratchFailed::new("unpack a large batch", dir);
        let mut file = tempfile::tempfile_in(dir).with_context(failed)?;
        let (mut buffers, mut end) = (Vec::new(), 0);
        for buffer in &self.buffers {
            buffer.unpack(self.file, |bytes| file.write_all(bytes).with_context(failed))?;
            buffers.push(end..end + buffer.unpacked_bytes);
            end += buffer.unpacked_bytes;
        }
        Ok(Unpacked { file, buffers })
    }
}

fn place(buffer: &arrow_ipc::Buffer, body: &Range<u64>) -> Option<Range<u64>> {
    let start = body.start.checked_add(buffer.offset().try_into().ok()?)?;
    let end = start.checked_add(buffer.length().try_into().ok()?)?;
    (end <= body.end).then_some(start..end)
}

impl Stored {
    fn new(file: &File, range: Range<u64>, codec: Option<CompressionType>) -> Result<Self> {
        let raw = |range: Range<u64>| Self {
            unpacked_bytes: range.end - range.start,
            range,
            codec: None,
        };
        if codec.is_none() || range.is_empty() {
            return Ok(raw(range));
        }
        let mut prefix = [0; 8];
        let packed = range.start + prefix.len() as u64..range.end;
        ensure!(packed.start <= packed.end, "a compressed buffer has no length");
        file.read_exact_at(&mut prefix, range.start)?;
        Ok(match i64::from_le_bytes(prefix) {
            NOT_COMPRESSED => raw(packed),
            0 => raw(packed.start..packed.start),
            length @ 1.. => Self { range: packed, codec, unpacked_bytes: length.unsigned_abs() },
            length => bail!("a buffer claims {length} bytes"),
        })
    }

    /// Hands the content to `take` piece by piece, and fails unless it has the claimed length.
    fn unpack(&self, mut file: &File, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        file.seek(SeekFrom::Start(self.range.start))?;
        let stored = BufReader::new(file.take(self.range.end - self.range.start));
        let content: Box<dyn Read> = match self.codec {
            None => Box::new(stored),
            Some(CompressionType::LZ4_FRAME) => {
                Box::new(lz4_flex::frame::FrameDecoder::new(stored))
            }
            Some(CompressionType::ZSTD) => Box::new(zstd::Decoder::with_buffer(stored)?),
            Some(other) => bail!("its compression is {other:?}"),
        };
        let mut content = content.take(self.unpacked_bytes + 1);
        let mut piece = vec![0; content.limit().min(256 << 10) as usize];
        while let length @ 1.. = content.read(&mut piece)? {
            take(&piece[..length])?;
        }
        ensure!(
            content.limit() == 1,
            "a buffer does not unpack to the {} bytes it claims",
            self.unpacked_bytes
        );
        Ok(())
    }
}

/// Reads a range that is known to lie within the file, aligned for any Arrow type.
pub fn read_aligned(file: &File, range: Range<u64>) -> Result<MutableBuffer> {
    let mut bytes = MutableBuffer::from_len_zeroed(usize::try_from(range.end - range.start)?);
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}
