//! The bytes of a Parquet file, read by position through one file descriptor.
//!
//! This replaces the `parquet` crate's own reader of files, which takes a new descriptor for each
//! page. The crate also turns errors into text, after which a failed system call looks like damage.
//! So the first error of the system is kept here, and [`ParquetSource::prefer_os_error`] puts it
//! back. Reads by position share no cursor, so clones need no lock.

use std::{
    fs::File,
    io::{self, BufReader, ErrorKind, Read},
    os::unix::fs::FileExt,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use parquet::{
    errors::Result as ParquetResult,
    file::reader::{ChunkReader, Length},
};

/// An open file. Clones share it.
#[derive(Clone)]
pub struct ParquetSource(Arc<SharedFile>);

struct SharedFile {
    file: File,
    len: u64,
    /// The error code of the first read that failed.
    os_error: OnceLock<i32>,
}

impl ParquetSource {
    /// Takes over `file`. Fails if its length cannot be read.
    pub fn new(file: File) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self(Arc::new(SharedFile { file, len, os_error: OnceLock::new() })))
    }

    /// Returns an unbuffered reader that starts at `position`.
    pub fn reader_at(&self, position: u64) -> SourceReader {
        SourceReader { source: self.clone(), position }
    }

    /// Returns the system's error if any read of this file has failed, and otherwise `error`.
    pub fn prefer_os_error(&self, error: anyhow::Error) -> anyhow::Error {
        self.0.os_error.get().map_or(error, |&code| io::Error::from_raw_os_error(code).into())
    }
}

/// A reader of a [`ParquetSource`], with a position of its own.
pub struct SourceReader {
    source: ParquetSource,
    position: u64,
}

impl Read for SourceReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let shared = &self.source.0;
        let read = shared.file.read_at(buffer, self.position).inspect_err(|error| {
            // An interrupted read is tried again, and so is not to blame for anything.
            if let Some(code) = error.raw_os_error()
                && error.kind() != ErrorKind::Interrupted
            {
                shared.os_error.get_or_init(|| code);
            }
        })?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Length for ParquetSource {
    fn len(&self) -> u64 {
        self.0.len
    }
}

impl ChunkReader for ParquetSource {
    type T = BufReader<SourceReader>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(BufReader::new(self.reader_at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let mut bytes = vec![0; length];
        self.reader_at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
