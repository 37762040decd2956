//! Runs Parquet's blocking decoder, which is the one that asks for a page at a time, as a stream.
//!
//! The decoder has a thread of its own, and waits there for the answer to each of its messages. The stream does the fetching,
//! so that runs in the query's task and ends with it. A thread of Tokio's blocking pool would not do: reads of local files need
//! those too, and enough decoders could take them all.

use super::opening::FileRows;
use super::shared_file::SharedFile;
use super::windows::Windows;
use crate::strands::with_valid_nulls;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use futures::StreamExt;
use parking_lot::Mutex;
use std::sync::{Arc, mpsc};
use std::{io, ops::Range, thread};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// The settings of a decoder.
pub type Decoder = ParquetRecordBatchReaderBuilder<Pages>;

enum Message {
    Fetch(Vec<Range<u64>>, mpsc::Sender<Vec<Bytes>>),
    /// The answer lets it decode the next, so it is never more than one batch ahead.
    Batch(RecordBatch, mpsc::Sender<()>),
    /// It has freed its pages. A decoder that goes away without this has panicked.
    End(Result<()>),
}

/// The batches of a `decoder` that reads `file` through these `windows`. It starts when the stream is first polled, and stops
/// at its next message once that is dropped.
pub fn decoded(
    mut file: SharedFile,
    windows: Windows,
    decoder: impl FnOnce(Pages) -> Decoder,
) -> FileRows {
    let (to_stream, mut messages) = unbounded_channel();
    let windows = Arc::new(Mutex::new(windows));
    let decoder = decoder(Pages { windows, to_stream: to_stream.clone() });
    let rows = async_try_stream(|mut output| async move {
        thread::Builder::new().name("forebay-parquet".into()).spawn(move || {
            let outcome = decode(decoder, &to_stream);
            _ = to_stream.send(Message::End(outcome));
        })?;
        while let Some(message) = messages.recv().await {
            match message {
                Message::Fetch(ranges, answer) => {
                    _ = answer.send(file.get_byte_ranges(ranges).await?);
                }
                Message::Batch(batch, answer) => {
                    _ = answer.send(());
                    output.emit(batch).await;
                }
                Message::End(outcome) => return outcome,
            }
        }
        exec_err!("the decoder of a Parquet file panicked")
    });
    rows.boxed()
}

fn decode(decoder: Decoder, to_stream: &UnboundedSender<Message>) -> Result<()> {
    for batch in decoder.build()? {
        let batch = with_valid_nulls(batch?)?;
        ask(to_stream, |answer| Message::Batch(batch, answer))?;
    }
    Ok(())
}

/// Fails once the stream is dropped, which drops its messages and with them the way to answer.
fn ask<T>(
    to_stream: &UnboundedSender<Message>,
    message: impl FnOnce(mpsc::Sender<T>) -> Message,
) -> ParquetResult<T> {
    let (answer, answered) = mpsc::channel();
    _ = to_stream.send(message(answer));
    // A message that is sent just as the stream is dropped stays in the channel, unanswered.
    let answer = if to_stream.is_closed() { None } else { answered.recv().ok() };
    answer.ok_or_else(|| ParquetError::General("the scan has ended".into()))
}

/// The file, as a decoder sees it.
#[derive(Clone)]
pub struct Pages {
    /// Only the decoder's thread takes the lock.
    windows: Arc<Mutex<Windows>>,
    to_stream: UnboundedSender<Message>,
}

impl Pages {
    fn read(&self, offset: u64, length: usize) -> ParquetResult<Bytes> {
        let fetch = |ranges| ask(&self.to_stream, |answer| Message::Fetch(ranges, answer));
        self.windows.lock().read(offset, length, fetch)
    }
}

impl Length for Pages {
    /// Only a search for the footer would ask, and a decoder is given that.
    fn len(&self) -> u64 {
        u64::MAX
    }
}

impl ChunkReader for Pages {
    type T = PageHeader;

    fn get_read(&self, offset: u64) -> ParquetResult<PageHeader> {
        Ok(PageHeader { pages: self.clone(), offset })
    }

    /// It is a copy, since a dictionary or a view of a string would otherwise keep all that was fetched with its page.
    fn get_bytes(&self, offset: u64, length: usize) -> ParquetResult<Bytes> {
        let (mut parts, mut found) = (Vec::new(), 0);
        while found < length {
            let part = self.read(offset + found as u64, length - found)?;
            found += part.len();
            parts.push(part);
        }
        Ok(parts.concat().into())
    }
}

/// Reads on from the start of a page, since only its header can tell how long that is.
pub struct PageHeader {
    pages: Pages,
    offset: u64,
}

impl io::Read for PageHeader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let bytes = self.pages.read(self.offset, buffer.len())?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }
}
