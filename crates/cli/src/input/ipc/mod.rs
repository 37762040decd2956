//! Reads Arrow IPC streams and files.
//!
//! Both are a series of messages. A stream is followed from one message to the next, and a file
//! lists them in its footer. Arrow's decoder takes a message whole, so a large record batch is
//! instead read a window of rows at a time.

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
    body::Body,
    framing::{Message, Messages},
    window::Windows,
};
use super::{BATCH_BYTES, Reader};

/// The largest record batch that is decoded in one piece.
const WHOLE_BYTES: u64 = 2 * BATCH_BYTES;

type Dictionaries = HashMap<i64, ArrayRef>;

/// A reader of either kind of Arrow IPC input.
pub struct IpcReader {
    messages: Messages,
    schema: SchemaRef,
    dictionaries: Dictionaries,
    /// The large batch that is being read.
    windows: Option<Windows>,
    scratch_dir: PathBuf,
}

impl IpcReader {
    /// Opens the stream format, whose first message is the schema.
    pub fn open_stream(file: File, scratch_dir: &Path) -> Result<Self> {
        let mut messages = Messages::of_stream(file)?;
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
        Self::new(Messages::of_file(file, footer)?, schema, scratch_dir)
    }

    fn new(messages: Messages, schema: arrow_ipc::Schema, scratch_dir: &Path) -> Result<Self> {
        ensure!(
            schema.endianness().equals_to_target_endianness(),
            "it was written in another byte order than this machine's"
        );
        Ok(Self {
            messages,
            schema: Arc::new(fb_to_schema(schema)),
            dictionaries: Dictionaries::new(),
            windows: None,
            scratch_dir: scratch_dir.to_owned(),
        })
    }

    /// Returns the message's rows, unless it is a dictionary or is left to `self.windows`.
    fn decode(&mut self, message: &Message) -> Result<Option<RecordBatch>> {
        let header = message.header()?;
        let version = header.version();
        let file = self.messages.file();

        if let Some(dictionary) = header.header_as_dictionary_batch() {
            let values = dictionary.data().context("a dictionary has no values")?;
            let bytes = Body::locate(file, message.body.clone(), values)?.read_whole()?;
            read_dictionary(&bytes, dictionary, &self.schema, &mut self.dictionaries, &version)?;
            return Ok(None);
        }
        let Some(batch) = header.header_as_record_batch() else {
            bail!("it is a {:?} where a batch should be", header.header_type());
        };
        ensure!(batch.length() >= 0, "it claims {} rows", batch.length());

        let body = Body::locate(file, message.body.clone(), batch)?;
        if body.unpacked_bytes() > WHOLE_BYTES && Windows::can_read(&self.schema) {
            let buffers = body.unpack(&self.scratch_dir)?;
            self.windows = Some(Windows::new(buffers, batch, &self.schema, &self.dictionaries)?);
            return Ok(None);
        }
        let (bytes, schema) = (body.read_whole()?, self.schema.clone());
        Ok(Some(read_record_batch(&bytes, batch, schema, &self.dictionaries, None, &version)?))
    }
}

impl Reader for IpcReader {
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
            let Some(message) = self.messages.next()? else { return Ok(None) };
            let batch = self.decode(&message).with_context(|| message.damaged())?;
            if batch.is_some() {
                return Ok(batch);
            }
        }
    }

    fn progress(&self) -> f64 {
        self.messages.progress()
    }
}
