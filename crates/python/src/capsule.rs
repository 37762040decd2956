//! Arrow's PyCapsule interface, which carries batches between libraries with no copy.
//!
//! A capsule holds one struct of the C data interface. Its consumer moves the struct out and marks the
//! original as released. If nobody does, the struct is released when the capsule is destroyed.

#![allow(unsafe_code)]

use crate::errors::{Failure, Result};
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_array::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use arrow_array::{Array, RecordBatch, RecordBatchReader, StructArray};
use arrow_schema::{Schema, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::CStr;

const STREAM: &CStr = c"arrow_array_stream";
const SCHEMA: &CStr = c"arrow_schema";
const ARRAY: &CStr = c"arrow_array";

pub type Capsule<'py> = Bound<'py, PyCapsule>;

/// Another library's stream. Every call into it is made without the GIL, since it may wait for threads
/// that need that.
pub struct ImportedStream {
    pub schema: SchemaRef,
    /// It is `None` only while this drops.
    reader: Option<ArrowArrayStreamReader>,
}

impl ImportedStream {
    pub fn next_batch(&mut self, py: Python<'_>) -> Result<Option<RecordBatch>> {
        py.detach(|| self.reader.as_mut()?.next()).transpose().map_err(Failure::of_source)
    }
}

impl Drop for ImportedStream {
    fn drop(&mut self) {
        Python::attach(|py| py.detach(|| self.reader = None));
    }
}

/// Opens the stream of an object that has `__arrow_c_stream__`.
pub fn import_stream(source: &Bound<'_, PyAny>) -> Result<ImportedStream> {
    let capsule = source.call_method0("__arrow_c_stream__")?;
    let pointer =
        capsule.cast::<PyCapsule>().map_err(PyErr::from)?.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of that name holds an `ArrowArrayStream`. We hold the capsule, and with the GIL
    // nobody else can take the struct meanwhile (S12).
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
    let reader = source.py().detach(|| ArrowArrayStreamReader::try_new(stream));
    let reader = reader.map_err(Failure::of_source)?;
    Ok(ImportedStream { schema: reader.schema(), reader: Some(reader) })
}

pub fn export_stream(
    py: Python<'_>,
    batches: impl RecordBatchReader + Send + 'static,
) -> Result<Capsule<'_>> {
    Ok(PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)?)
}

pub fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> Result<Capsule<'py>> {
    let exported = FFI_ArrowSchema::try_from(schema);
    let exported = exported.map_err(|error| Failure::invalid_input(error.to_string()))?;
    Ok(PyCapsule::new_with_value(py, exported, SCHEMA)?)
}

/// The capsules of the batch's schema and of its columns.
pub fn export_batch<'py>(
    py: Python<'py>,
    batch: &RecordBatch,
) -> Result<(Capsule<'py>, Capsule<'py>)> {
    let array = FFI_ArrowArray::new(&StructArray::from(batch.clone()).to_data());
    Ok((export_schema(py, batch.schema_ref())?, PyCapsule::new_with_value(py, array, ARRAY)?))
}
