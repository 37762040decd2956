//! Cuts a large data page into small ones as it is decompressed.
//!
//! The `parquet` crate holds a whole page for each column, and some writers, DuckDB among them,
//! make pages of up to 100 MB.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use parquet::{
    basic::{CompressionCodec, Encoding, Type},
    column::page::Page,
    schema::types::ColumnDescriptor,
};

use super::{headers::Header, snappy::Snappy, thrift::varint};

/// The size at which a piece is closed.
const PIECE_BYTES: usize = 32 << 10;

type Content = io::Take<BufReader<Box<dyn Read + Send>>>;

/// What is left of a large page.
pub struct Split {
    content: Content,
    /// The size of a value, or `None` if each starts with its length.
    width: Option<u64>,
    repetition: Levels,
    definition: Levels,
    values_left: u32,
}

impl Split {
    /// Returns `None` for a page that cannot be read from front to back in pieces.
    pub fn open(
        file: &Arc<File>,
        header: &Header,
        column: &ColumnDescriptor,
        codec: CompressionCodec,
    ) -> Result<Option<Self>> {
        let width = match column.physical_type() {
            _ if !header.is_plain || header.values == 0 => return Ok(None),
            Type::BOOLEAN => return Ok(None),
            Type::INT32 | Type::FLOAT => Some(4),
            Type::INT64 | Type::DOUBLE => Some(8),
            Type::INT96 => Some(12),
            Type::FIXED_LEN_BYTE_ARRAY => Some(column.type_length().try_into()?),
            Type::BYTE_ARRAY => None,
        };
        let stored = Stored { file: file.clone(), range: header.stored.clone() };
        let content: Box<dyn Read + Send> = match codec {
            CompressionCodec::UNCOMPRESSED => Box::new(stored),
            CompressionCodec::SNAPPY => {
                Box::new(Snappy::new(stored, header.unpacked_bytes as usize)?)
            }
            CompressionCodec::GZIP => Box::new(flate2::read::MultiGzDecoder::new(stored)),
            CompressionCodec::ZSTD => Box::new(zstd::Decoder::with_buffer(BufReader::new(stored))?),
            _ => return Ok(None),
        };
        let mut content = BufReader::new(content).take(header.unpacked_bytes);
        let repetition = Levels::read(&mut content, column.max_rep_level())?;
        let definition = Levels::read(&mut content, column.max_def_level())?;
        Ok(Some(Self { content, width, repetition, definition, values_left: header.values }))
    }

    /// The values, nulls included, that are in no piece yet.
    pub fn values_left(&self) -> u32 {
        self.values_left
    }

    /// The next values as a page of their own.
    pub fn next_piece(&mut self) -> Result<Page> {
        let (mut values, mut count) = (Vec::new(), 0);
        while count < self.values_left && values.len().max(count as usize) < PIECE_BYTES {
            self.repetition.advance()?;
            if self.definition.advance()? == self.definition.max {
                let length = match self.width {
                    Some(width) => width,
                    None => read_length(&mut self.content)
                        .inspect(|length| values.extend(length.to_le_bytes()))?
                        .into(),
                };
                append(&mut self.content, length, &mut values)?;
            }
            count += 1;
        }
        self.values_left -= count;
        if self.values_left == 0 {
            // Reading on to the end makes the codec verify its checksum.
            io::copy(&mut self.content, &mut io::sink())?;
            let is_whole = self.content.limit() == 0 && self.content.get_mut().read(&mut [0])? == 0;
            ensure!(is_whole, "its length differs from its header's");
        }

        Ok(Page::DataPage {
            buf: [self.repetition.take_piece(), self.definition.take_piece(), values]
                .concat()
                .into(),
            num_values: count,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }
}

fn read_length(content: &mut Content) -> Result<u32> {
    let mut length = [0; 4];
    content.read_exact(&mut length)?;
    Ok(u32::from_le_bytes(length))
}

fn append(content: &mut Content, length: u64, bytes: &mut Vec<u8>) -> Result<()> {
    ensure!(length <= content.limit(), "a value runs past its end");
    let start = bytes.len();
    bytes.resize(start + length as usize, 0);
    Ok(content.read_exact(&mut bytes[start..])?)
}

/// A page's repetition or definition levels: runs of one repeated level, and runs of packed ones.
struct Levels {
    /// The highest level. If it is zero, none are stored.
    max: u16,
    encoded: io::Cursor<Vec<u8>>,
    /// The levels left in the current run.
    run_left: u64,
    /// Where the current run's next level starts, in bits, and how far the one after it is.
    bit: usize,
    step: usize,
    /// The levels of the current piece, each with the number of times that it repeats.
    piece: Vec<(u16, u8)>,
}

impl Levels {
    /// The longest run whose length takes one byte.
    const SHORT_RUN: u8 = 63;

    fn read(content: &mut Content, max: i16) -> Result<Self> {
        let mut encoded = Vec::new();
        if max > 0 {
            let length = read_length(content)?;
            append(content, length.into(), &mut encoded)?;
        }
        Ok(Self {
            max: max.try_into()?,
            encoded: io::Cursor::new(encoded),
            run_left: 0,
            bit: 0,
            step: 0,
            piece: Vec::new(),
        })
    }

    fn width(&self) -> usize {
        (u16::BITS - self.max.leading_zeros()) as usize
    }

    /// Moves the next level into the piece, and returns it.
    fn advance(&mut self) -> Result<u16> {
        if self.max == 0 {
            return Ok(0);
        }
        while self.run_left == 0 {
            self.start_run().context("its levels")?;
        }
        let mut level = 0;
        for (place, bit) in (self.bit..self.bit + self.width()).enumerate() {
            let byte = self.encoded.get_ref().get(bit / 8).context("its levels end too early")?;
            level |= u16::from(byte >> (bit % 8) & 1) << place;
        }
        self.bit += self.step;
        self.run_left -= 1;

        match self.piece.last_mut() {
            Some((last, repeats)) if *last == level && *repeats < Self::SHORT_RUN => *repeats += 1,
            _ => self.piece.push((level, 1)),
        }
        Ok(level)
    }

    fn start_run(&mut self) -> Result<()> {
        let header = u32::try_from(varint(&mut self.encoded)?)?;
        let (count, is_packed) = (u64::from(header >> 1), header & 1 == 1);
        let (start, width) = (self.encoded.position(), self.width());
        self.bit = usize::try_from(start * 8)?;
        // Packed levels are counted in eights.
        let bytes;
        (self.run_left, self.step, bytes) = if is_packed {
            (count * 8, width, count * width as u64)
        } else {
            (count, 0, width.div_ceil(8) as u64)
        };
        self.encoded.set_position(start + bytes);
        Ok(())
    }

    /// The piece's levels, encoded as a page holds them.
    fn take_piece(&mut self) -> Vec<u8> {
        if self.max == 0 {
            return Vec::new();
        }
        let level_bytes = self.width().div_ceil(8);
        let length = (self.piece.len() * (1 + level_bytes)) as u32;
        let mut encoded = length.to_le_bytes().to_vec();
        for (level, repeats) in self.piece.drain(..) {
            encoded.push(repeats << 1);
            encoded.extend(&level.to_le_bytes()[..level_bytes]);
        }
        encoded
    }
}

/// A range of the file, read without the file's own position, which every column shares.
#[derive(Clone)]
struct Stored {
    file: Arc<File>,
    range: Range<u64>,
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (self.range.end - self.range.start).min(buffer.len() as u64) as usize;
        let length = self.file.read_at(&mut buffer[..most], self.range.start)?;
        self.range.start += length as u64;
        Ok(length)
    }
}
