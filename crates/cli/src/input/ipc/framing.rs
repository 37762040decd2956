//! Finds the messages in Arrow IPC input, and checks that each lies within the file.
//!
//! ```text
//! message: [0xffffffff, since Arrow 0.15] [header length] [header] [body]
//! stream:  schema message, other messages, a header length of zero
//! file:    "ARROW1", a stream, footer, footer length, "ARROW1"
//! ```
//!
//! The header is a FlatBuffers object that gives the body's length. Only headers are read here, and
//! each length is compared with the file's before anything is allocated for it.

use std::{fs::File, ops::Range, os::unix::fs::FileExt, vec};

use anyhow::{Context, Result, bail, ensure};
use arrow_buffer::MutableBuffer;
use arrow_ipc::{Block, Footer, reader::read_footer_length};

use super::body::read_aligned;

/// The `0xffffffff` before a message's header length.
const CONTINUATION_MARKER: i32 = -1;

/// The bytes that follow a file's footer: its length as an `i32`, and `ARROW1`.
const TRAILER_BYTES: usize = 10;

/// The longest header that is accepted. It has room for several hundred thousand columns, so a
/// longer one is taken for damage.
const MAX_HEADER_BYTES: u64 = 64 << 20;

/// A message whose header has been read.
pub struct Message {
    /// Where the message starts in the file, which error messages give.
    start: u64,
    header: MutableBuffer,
    /// Where the body is in the file.
    pub body: Range<u64>,
}

impl Message {
    /// Returns the header, after FlatBuffers has verified its structure.
    pub fn header(&self) -> Result<arrow_ipc::Message<'_>> {
        parse_header(&self.header)
    }

    /// Returns the context to add to an error if this message cannot be decoded.
    pub fn damage_context(&self) -> String {
        damage_context(self.start)
    }
}

fn parse_header(bytes: &[u8]) -> Result<arrow_ipc::Message<'_>> {
    arrow_ipc::root_as_message(bytes).ok().context("its header is malformed")
}

fn damage_context(start: u64) -> String {
    format!("the Arrow message at byte {start} is damaged")
}

/// Reads the messages of a stream or a file, in the order in which they are to be decoded.
pub struct MessageReader {
    file: File,
    file_bytes: u64,
    /// How far the file has been read. Between calls this is the end of the latest message.
    position: u64,
    /// For the file format, the footer's entries for the messages still to come. A stream has none.
    blocks: Option<vec::IntoIter<Block>>,
    /// Whether a stream ends well if the file ends after a message. It does once the marker is read.
    may_end: bool,
}

impl MessageReader {
    /// Follows a stream from its first byte.
    pub fn of_stream(file: File, may_lack_end_marker: bool) -> Result<Self> {
        let file_bytes = file.metadata()?.len();
        Ok(Self { file, file_bytes, position: 0, blocks: None, may_end: may_lack_end_marker })
    }

    /// Follows a footer: first the dictionaries, then the record batches.
    pub fn of_file(file: File, footer: Footer) -> Result<Self> {
        let batches = footer.recordBatches().context("the Arrow footer is damaged")?;
        let dictionaries = footer.dictionaries().into_iter().flatten();
        let blocks: Vec<Block> = dictionaries.chain(batches).copied().collect();
        Ok(Self { blocks: Some(blocks.into_iter()), ..Self::of_stream(file, false)? })
    }

    /// Returns the file, from which the caller reads a message's body.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Returns the share of the file that lies before the end of the latest message.
    pub fn progress(&self) -> f64 {
        self.position as f64 / self.file_bytes as f64
    }

    /// Returns the next message, or `None` at the end of the footer's list or at a stream's end
    /// marker.
    pub fn next(&mut self) -> Result<Option<Message>> {
        match &mut self.blocks {
            Some(blocks) => blocks.next().map(|block| self.read_block(block)).transpose(),
            None => self.next_in_stream(),
        }
    }

    /// Reads the message that an entry of the footer points to.
    fn read_block(&mut self, block: Block) -> Result<Message> {
        const DISAGREES: &str = "the Arrow file is damaged: its footer and its messages disagree";
        self.position = u64::try_from(block.offset()).context(DISAGREES)?;
        let message = self.read_message().context(DISAGREES)?.context(DISAGREES)?;
        let header_bytes = message.body.start - message.start;
        ensure!(u64::try_from(block.metaDataLength()) == Ok(header_bytes), DISAGREES);
        Ok(message)
    }

    /// Reads the message that follows the latest one.
    ///
    /// The format lets a stream end without a marker, but that looks the same as a stream that was
    /// cut between two messages, so it is refused unless the user allows it. So is anything after
    /// the marker, which would otherwise be dropped in silence.
    fn next_in_stream(&mut self) -> Result<Option<Message>> {
        if self.position == self.file_bytes {
            ensure!(
                self.may_end,
                "the Arrow stream is truncated, or its writer was not closed: it has no end \
                 marker; if you know that it is whole, pass --no-end-marker"
            );
            return Ok(None);
        }
        let message = self.read_message()?;
        self.may_end |= message.is_none();
        ensure!(
            message.is_some() || self.position == self.file_bytes,
            "the Arrow stream is damaged, or several were joined: it ends at byte {} of {}",
            self.position,
            self.file_bytes
        );
        Ok(message)
    }

    /// Reads the message at `self.position` and moves past it. `None` is the end marker.
    fn read_message(&mut self) -> Result<Option<Message>> {
        let start = self.position;
        let header_bytes = match self.read_i32()? {
            CONTINUATION_MARKER => self.read_i32()?,
            length => length,
        };
        let header = match u64::try_from(header_bytes) {
            Ok(0) => return Ok(None),
            Ok(length @ ..=MAX_HEADER_BYTES) => self.advance(length)?,
            _ => bail!("{}: it claims a header of {header_bytes} bytes", damage_context(start)),
        };
        let header = read_aligned(&self.file, header)?;
        let parsed = parse_header(&header).with_context(|| damage_context(start))?;
        let body_bytes =
            u64::try_from(parsed.bodyLength()).with_context(|| damage_context(start))?;
        Ok(Some(Message { start, header, body: self.advance(body_bytes)? }))
    }

    fn read_i32(&mut self) -> Result<i32> {
        let mut bytes = [0; size_of::<i32>()];
        let at = self.advance(bytes.len() as u64)?.start;
        self.file.read_exact_at(&mut bytes, at)?;
        Ok(i32::from_le_bytes(bytes))
    }

    /// Moves past the next `bytes` and returns their range. Fails if the file ends before they do.
    fn advance(&mut self, bytes: u64) -> Result<Range<u64>> {
        let range = self.position..self.position.saturating_add(bytes);
        ensure!(
            range.end <= self.file_bytes,
            "the Arrow data is truncated or damaged: a message runs to byte {}, but the file \
             ends at {}",
            range.end,
            self.file_bytes
        );
        self.position = range.end;
        Ok(range)
    }
}

/// Reads the bytes of the file format's footer, which the caller must still verify.
pub fn read_footer(file: &File) -> Result<MutableBuffer> {
    const TRUNCATED: &str =
        "the Arrow file is truncated, or its writer was not closed: it has no footer";
    let mut tail = [0; TRAILER_BYTES];
    let end = file.metadata()?.len().checked_sub(tail.len() as u64).context(TRUNCATED)?;
    file.read_exact_at(&mut tail, end)?;
    ensure!(tail.ends_with(b"ARROW1"), TRUNCATED);
    let start = read_footer_length(tail).ok().and_then(|length| end.checked_sub(length as u64));
    read_aligned(file, start.context("the Arrow footer is damaged: its length is impossible")?..end)
}
