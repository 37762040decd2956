//! Writes the Arrow IPC file format, which is also Feather version 2.
//!
//! A file has one dictionary for each field, while every batch of a sort or a scan may have its
//! own. The format lets a dictionary grow by deltas, but not every reader takes those. So a table
//! that has dictionaries is written in two passes:
//!
//! 1. Each batch's dictionaries are merged into the file's ([`MergedDictionary`]). The batch waits
//!    in a scratch file, with each dictionary array replaced by its keys into the merged one.
//! 2. At the end the batches are read back, given the complete dictionaries, and written.
//!
//! A table with no dictionaries is written directly.

mod dictionary;

use std::{
    fs::File,
    io::{BufWriter, Seek},
    path::PathBuf,
};

use anyhow::{Context, Result};
use arrow_array::{RecordBatch, make_array};
use arrow_ipc::{
    reader::StreamReader,
    writer::{FileWriter, StreamWriter},
};
use arrow_schema::{DataType, SchemaRef};

use self::dictionary::MergedDictionary;
use super::{BatchWriter, Sink};
use crate::{budget::BudgetArgs, nested, system_error::ScratchFileError};

/// A writer of one Arrow IPC file.
pub struct ArrowFileWriter {
    file: FileWriter<Sink>,
    /// `None` if the table has no dictionary, in which case batches go straight to `file`.
    deferred: Option<DeferredBatches>,
}

/// The batches that wait in a scratch file until their dictionaries are complete.
struct DeferredBatches {
    /// The merged dictionary of each dictionary field, in depth-first order.
    dictionaries: Vec<MergedDictionary>,
    /// The scratch file's schema: the table's, with each dictionary replaced by the type of its
    /// keys.
    keys_schema: SchemaRef,
    scratch: StreamWriter<BufWriter<File>>,
    scratch_dir: PathBuf,
}

/// What an error says that the command could not do.
const KEEP_BATCHES: &str = "keep the output's batches";

impl ArrowFileWriter {
    /// Fails if a dictionary's values cannot be compared, or if the scratch file cannot be created.
    pub fn new(sink: Sink, schema: &SchemaRef, budget: &BudgetArgs) -> Result<Self> {
        let mut dictionaries = Vec::new();
        let keys_schema = nested::map_leaf_types(
            schema,
            |_| Ok(()),
            |field| {
                let DataType::Dictionary(keys, values) = field.data_type() else {
                    return Ok(field.data_type().clone());
                };
                let is_ordered = field.dict_is_ordered() == Some(true);
                dictionaries.push(MergedDictionary::new(values, is_ordered)?);
                Ok(DataType::clone(keys))
            },
        )?;
        let file = FileWriter::try_new(sink, schema)?;
        if dictionaries.is_empty() {
            return Ok(Self { file, deferred: None });
        }
        let scratch_dir = budget.scratch_dir();
        let failed = || ScratchFileError::new(KEEP_BATCHES, &scratch_dir);
        let scratch = tempfile::tempfile_in(&scratch_dir).with_context(failed)?;
        let scratch = StreamWriter::try_new_buffered(scratch, &keys_schema).with_context(failed)?;
        let deferred = DeferredBatches { dictionaries, keys_schema, scratch, scratch_dir };
        Ok(Self { file, deferred: Some(deferred) })
    }
}

impl BatchWriter for ArrowFileWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.deferred {
            Some(deferred) => deferred.push(batch),
            None => Ok(self.file.write(batch)?),
        }
    }

    fn finish(mut self: Box<Self>) -> Result<Sink> {
        if let Some(deferred) = self.deferred {
            deferred.write_to(&mut self.file)?;
        }
        Ok(self.file.into_inner()?)
    }
}

impl DeferredBatches {
    /// The first pass: merges the batch's dictionaries, and writes its new keys to the scratch
    /// file.
    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut dictionaries = self.dictionaries.iter_mut();
        let keys = nested::convert_batch(batch, &self.keys_schema, |array, _| {
            dictionaries.next().expect("one for each field that differs").merge(&array)
        })?;
        let failed = || ScratchFileError::new(KEEP_BATCHES, &self.scratch_dir);
        self.scratch.write(&keys).with_context(failed)
    }

    /// The second pass: reads each batch back, attaches the complete dictionaries, and writes it.
    fn write_to(self, file: &mut FileWriter<Sink>) -> Result<()> {
        let failed = || ScratchFileError::new(KEEP_BATCHES, &self.scratch_dir);
        let dictionaries = self.dictionaries.into_iter().map(MergedDictionary::into_values);
        let dictionaries = dictionaries.collect::<Result<Vec<_>>>()?;

        let scratch = self.scratch.into_inner().with_context(failed)?.into_inner();
        let mut scratch = scratch.map_err(|error| error.into_error()).with_context(failed)?;
        scratch.rewind().with_context(failed)?;
        let schema = file.schema().clone();
        for keys in StreamReader::try_new_buffered(scratch, None).with_context(failed)? {
            let mut dictionaries = dictionaries.iter();
            let batch =
                nested::convert_batch(&keys.with_context(failed)?, &schema, |keys, target| {
                    let values = dictionaries.next().expect("one for each field that differs");
                    let array = keys.to_data().into_builder().data_type(target.clone());
                    Ok(make_array(array.add_child_data(values.clone()).build()?))
                })?;
            file.write(&batch)?;
        }
        Ok(())
    }
}
