//! Reads Arrow IPC streams and files.
//!
//! Both formats are a series of messages, each a schema, a dictionary or a record batch. A stream
//! is followed from one message to the next, and a file lists its messages in a footer. For each
//! one:
//!
//! 1. [`framing`] finds the message and reads its header.
//! 2. [`body`] checks that the buffers which the header lists lie within the message.
//! 3. A dictionary or a small batch is read whole, and given to Arrow's decoder.
//! 4. That decoder can only take a message whole, and a batch may be larger than memory. So a large
//!    batch goes to [`window`], which reads a range of rows at a time.

mod body;
mod framing;
mod window;

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::{
    convert::fb_to_schema,
    reader::{read_dictionary, read_record_batch},
};
use arrow_schema::SchemaRef;

use self::{
    body::MessageBody,
    framing::{Message, MessageReader},
    window::WindowReader,
};
use super::{BATCH_BYTES, BatchReader};

/// The largest record batch that is decoded all at once, if it could be read in windows instead.
const MAX_WHOLE_BYTES: u64 = 2 * BATCH_BYTES;

/// The current values of each dictionary, by the id that the schema gives it.
type Dictionaries = HashMap<i64, ArrayRef>;

/// A reader of either kind of Arrow IPC input.
pub struct IpcReader {
    messages: MessageReader,
    schema: SchemaRef,
    dictionaries: Dictionaries,
    /// The rest of the large batch that is being read, if any. It comes before the next message.
    windows: Option<WindowReader>,
    /// The message at which skipping stopped, if it has not been decoded yet.
    unskipped: Option<Message>,
    scratch_dir: PathBuf,
}

impl IpcReader {
    /// Opens the stream format, whose first message is the schema.
    pub fn open_stream(file: File, may_lack_end_marker: bool, scratch_dir: &Path) -> Result<Self> {
        let mut messages = MessageReader::of_stream(file, may_lack_end_marker)?;
        let first = messages.next()?.context("the Arrow stream ends before its schema")?;
        let schema = first.header()?.header_as_schema();
        let schema = schema.context("the Arrow stream is damaged: it starts without a schema")?;
        Self::new(messages, schema, scratch_dir)
    }

    /// Opens the file format, whose footer has the schema.
    pub fn open_file(file: File, scratch_dir: &Path) -> Result<Self> {
        let footer = framing::read_footer(&file)?;
        let footer =
            arrow_ipc::root_as_footer(&footer).ok().context("the Arrow footer is damaged")?;
        let schema = footer.schema().context("the Arrow footer is damaged: it has no schema")?;
        Self::new(MessageReader::of_file(file, footer)?, schema, scratch_dir)
    }

    fn new(messages: MessageReader, schema: arrow_ipc::Schema, scratch_dir: &Path) -> Result<Self> {
        ensure!(
            schema.endianness().equals_to_target_endianness(),
            "it was written in another byte order than this machine's"
        );
        Ok(Self {
            messages,
            schema: Arc::new(fb_to_schema(schema)),
            dictionaries: Dictionaries::new(),
            windows: None,
            unskipped: None,
            scratch_dir: scratch_dir.to_owned(),
        })
    }

    /// Decodes one message, and returns its rows if it is a small record batch.
    ///
    /// Returns `None` for a dictionary, which goes into `self.dictionaries`, and for a large batch,
    /// which is left in `self.windows`.
    fn decode(&mut self, message: &Message) -> Result<Option<RecordBatch>> {
        let header = message.header()?;
        let version = header.version();
        let file = self.messages.file();

        if let Some(dictionary) = header.header_as_dictionary_batch() {
            let values = dictionary.data().context("a dictionary has no values")?;
            let bytes = MessageBody::locate(file, message.body.clone(), values)?.read_whole()?;
            read_dictionary(&bytes, dictionary, &self.schema, &mut self.dictionaries, &version)?;
            return Ok(None);
        }
        let Some(batch) = header.header_as_record_batch() else {
            bail!("it is a {:?} where a batch should be", header.header_type());
        };
        ensure!(batch.length() >= 0, "it claims {} rows", batch.length());

        let body = MessageBody::locate(file, message.body.clone(), batch)?;
        if body.uncompressed_bytes() > MAX_WHOLE_BYTES && WindowReader::can_read(&self.schema) {
            let buffers = body.decompress(&self.scratch_dir)?;
            self.windows =
                Some(WindowReader::new(buffers, batch, &self.schema, &self.dictionaries)?);
            return Ok(None);
        }
        let bytes = body.read_whole()?;
        let schema = self.schema.clone();
        Ok(Some(read_record_batch(&bytes, batch, schema, &self.dictionaries, None, &version)?))
    }
}

impl BatchReader for IpcReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(windows) = &mut self.windows {
                match windows.next().context("an Arrow batch is damaged")? {
                    Some(batch) => return Ok(Some(batch)),
                    None => self.windows = None,
                }
            }
            let message =
                self.unskipped.take().map_or_else(|| self.messages.next(), |it| Ok(Some(it)));
            let Some(message) = message? else { return Ok(None) };
            let batch = self.decode(&message).with_context(|| message.damage_context())?;
            if batch.is_some() {
                return Ok(batch);
            }
        }
    }

    fn skip_rows(&mut self, most: u64) -> Result<u64> {
        let mut skipped = 0;
        while let Some(message) = self.messages.next()? {
            match message.header()?.header_as_record_batch().map(|it| u64::try_from(it.length())) {
                Some(Ok(rows)) if rows <= most - skipped => skipped += rows,
                Some(_) => {
                    self.unskipped = Some(message);
                    break;
                }
                // Later batches may need this dictionary.
                None => _ = self.decode(&message).with_context(|| message.damage_context())?,
            }
        }
        Ok(skipped)
    }

    /// Each reader of a batch would unpack all of it, or hold all of it, unless it is plain and can be
    /// read in windows. So a file that is mostly one such batch is left to one reader.
    fn count_rows(&mut self) -> Result<Option<u64>> {
        let has_windows = WindowReader::can_read(&self.schema);
        let (mut rows, mut most_read_whole) = (0_u64, 0);
        while let Some(message) = self.messages.next()? {
            let Some(batch) = message.header()?.header_as_record_batch() else { continue };
            rows = rows.saturating_add(batch.length().unsigned_abs());
            if batch.compression().is_some() || !has_windows {
                most_read_whole = most_read_whole.max(batch.length().unsigned_abs());
            }
        }
        Ok((most_read_whole <= rows / 2).then_some(rows))
    }

    fn progress(&self) -> f64 {
        self.messages.progress()
    }
}
