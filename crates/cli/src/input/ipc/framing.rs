//! Finds the messages in Arrow IPC input, and checks that each lies within the file.
//!
//! ```text
//! message: [0xffffffff, since Arrow 0.15] [header length] [header] [body]
//! stream:  schema message, other messages, a header length of zero
//! file:    "ARROW1", a stream, footer, footer length, "ARROW1"
//! ```

use std::{fs::File, ops::Range, os::unix::fs::FileExt, vec};

use anyhow::{Context, Result, bail, ensure};
use arrow_buffer::MutableBuffer;
use arrow_ipc::{Block, Footer, reader::read_footer_length};

use super::body::read_aligned;

const CONTINUATION: i32 = -1;

/// Room for the header of several hundred thousand columns. A longer one is taken for damage.
const MAX_HEADER_BYTES: u64 = 64 << 20;

/// A message whose header has been read.
pub struct Message {
    start: u64,
    header: MutableBuffer,
    /// Where the body is in the file.
    pub body: Range<u64>,
}

impl Message {
    /// The verified header.
    pub fn header(&self) -> Result<arrow_ipc::Message<'_>> {
        parse_header(&self.header)
    }

    /// What to say if the message cannot be decoded.
    pub fn damaged(&self) -> String {
        damaged(self.start)
    }
}

fn parse_header(bytes: &[u8]) -> Result<arrow_ipc::Message<'_>> {
    arrow_ipc::root_as_message(bytes).ok().context("its header is malformed")
}

fn damaged(start: u64) -> String {
    format!("the Arrow message at byte {start} is damaged")
}

/// The messages of a stream or a file, in the order in which they are to be decoded.
pub struct Messages {
    file: File,
    length: u64,
    /// The end of the latest message.
    position: u64,
    /// The messages still to come, if a footer lists them.
    blocks: Option<vec::IntoIter<Block>>,
}

impl Messages {
    /// Follows a stream from its first byte.
    pub fn of_stream(file: File) -> Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file, position: 0, blocks: None })
    }

    /// Follows a footer: first the dictionaries, then the record batches.
    pub fn of_file(file: File, footer: Footer) -> Result<Self> {
        let batches = footer.recordBatches().context("the Arrow footer is damaged")?;
        let dictionaries = footer.dictionaries().into_iter().flatten();
        let blocks: Vec<Block> = dictionaries.chain(batches).copied().collect();
        Ok(Self { blocks: Some(blocks.into_iter()), ..Self::of_stream(file)? })
    }

    /// The file that bodies are read from.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The share of the file that lies before the end of the latest message.
    pub fn progress(&self) -> f64 {
        self.position as f64 / self.length as f64
    }

    /// The next message, or `None` at a proper end.
    pub fn next(&mut self) -> Result<Option<Message>> {
        match &mut self.blocks {
            Some(blocks) => blocks.next().map(|block| self.read_block(block)).transpose(),
            None => self.next_in_stream(),
        }
    }

    fn read_block(&mut self, block: Block) -> Result<Message> {
        const DISAGREES: &str = "the Arrow file is damaged: its footer and its messages disagree";
        self.position = u64::try_from(block.offset()).context(DISAGREES)?;
        let message = self.read_message().context(DISAGREES)?.context(DISAGREES)?;
        let header_bytes = message.body.start - message.start;
        ensure!(u64::try_from(block.metaDataLength()) == Ok(header_bytes), DISAGREES);
        Ok(message)
    }

    fn next_in_stream(&mut self) -> Result<Option<Message>> {
        ensure!(
            self.position < self.length,
            "the Arrow stream is truncated, or its writer was not closed: it has no end marker"
        );
        let message = self.read_message()?;
        ensure!(
            message.is_some() || self.position == self.length,
            "the Arrow stream is damaged, or several were joined: it ends at byte {} of {}",
            self.position,
            self.length
        );
        Ok(message)
    }

    /// Reads the message at `self.position` and moves past it. `None` is the end marker.
    fn read_message(&mut self) -> Result<Option<Message>> {
        let start = self.position;
        let header_bytes = match self.read_i32()? {
            CONTINUATION => self.read_i32()?,
            length => length,
        };
        let header = match u64::try_from(header_bytes) {
            Ok(0) => return Ok(None),
            Ok(length @ ..=MAX_HEADER_BYTES) => self.advance(length)?,
            _ => bail!("{}: it claims a header of {header_bytes} bytes", damaged(start)),
        };
        let header = read_aligned(&self.file, header)?;
        let parsed = parse_header(&header).with_context(|| damaged(start))?;
        let body_bytes = u64::try_from(parsed.bodyLength()).with_context(|| damaged(start))?;
        Ok(Some(Message { start, header, body: self.advance(body_bytes)? }))
    }

    fn read_i32(&mut self) -> Result<i32> {
        let (mut bytes, at) = ([0; 4], self.advance(4)?.start);
        self.file.read_exact_at(&mut bytes, at)?;
        Ok(i32::from_le_bytes(bytes))
    }

    /// Moves past `bytes` that the file must have, and returns where they are.
    fn advance(&mut self, bytes: u64) -> Result<Range<u64>> {
        let range = self.position..self.position.saturating_add(bytes);
        ensure!(
            range.end <= self.length,
            "the Arrow data is truncated or damaged: a message runs to byte {}, but the file \
             ends at {}",
            range.end,
            self.length
        );
        self.position = range.end;
        Ok(range)
    }
}

/// Reads the footer of the file format.
pub fn read_footer(file: &File) -> Result<MutableBuffer> {
    const TRUNCATED: &str =
        "the Arrow file is truncated, or its writer was not closed: it has no footer";
    let mut tail = [0; 10];
    let end = file.metadata()?.len().checked_sub(tail.len() as u64).context(TRUNCATED)?;
    file.read_exact_at(&mut tail, end)?;
    ensure!(tail.ends_with(b"ARROW1"), TRUNCATED);
    let start = read_footer_length(tail).ok().and_then(|length| end.checked_sub(length as u64));
    read_aligned(file, start.context("the Arrow footer is damaged: its length is impossible")?..end)
}
