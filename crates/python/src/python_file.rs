//! A Python file object as a reader or a writer, for code that runs without the GIL.

use crate::errors::{Failure, Result};
use crate::input::Progress;
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::io::{self, Read, Write};

/// The most that one call copies to or from Python's heap.
const MAX_BYTES_AT_ONCE: usize = 1 << 20;

pub struct PythonFile {
    file: Py<PyAny>,
    progress: Progress,
    /// What a call of the file raised. The library sees only an `io::Error` in its place.
    exception: Option<PyErr>,
}

impl PythonFile {
    /// Runs `work` on `file` without the GIL. If the file raises an exception, that is the result. `task`
    /// names the work on a terminal.
    pub fn with<T: Send>(
        file: &Bound<'_, PyAny>,
        task: &str,
        work: impl FnOnce(&mut Self) -> Result<T> + Send,
    ) -> Result<T> {
        let progress = Progress::new(&format!("{task}: {{bytes}} in {{elapsed}}"));
        let mut adapter = Self { file: file.clone().unbind(), progress, exception: None };
        let outcome = file.py().detach(|| work(&mut adapter));
        adapter.exception.map_or(outcome, |exception| Err(Failure::Python(exception)))
    }

    /// `transfer` returns how many bytes it has moved.
    fn call(
        &mut self,
        transfer: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<usize>,
    ) -> io::Result<usize> {
        match Python::attach(|py| py.check_signals().and_then(|()| transfer(self.file.bind(py)))) {
            Ok(bytes) => {
                self.progress.add(bytes);
                Ok(bytes)
            }
            Err(exception) => {
                self.exception.get_or_insert(exception);
                Err(io::Error::other("the Python file raised an exception"))
            }
        }
    }
}

impl Read for PythonFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(|file| {
            let read = file.call_method1("read", (buffer.len().min(MAX_BYTES_AT_ONCE),))?;
            let bytes = read.cast::<PyBytes>()?.as_bytes();
            let too_many = || PyOSError::new_err("read() returned more bytes than were asked for");
            buffer.get_mut(..bytes.len()).ok_or_else(too_many)?.copy_from_slice(bytes);
            Ok(bytes.len())
        })
    }
}

impl Write for PythonFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(MAX_BYTES_AT_ONCE)];
        self.call(|file| {
            // A raw file may take only some of them. Many other objects take all, and return nothing.
            let written: Option<usize> = file.call_method1("write", (bytes,))?.extract()?;
            Ok(written.map_or(bytes.len(), |written| written.min(bytes.len())))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
