//! Which columns a sink partitions by, and the path of each partition's file.
//!
//! DataFusion keeps its naming of folders private, and all of the sink for Arrow files. So we *probe*: we have a sink write one row to a
//! store in memory, and look at the path that it chose.
//!
//! DataFusion reads a folder `key=__HIVE_DEFAULT_PARTITION__` as a null key, but would write such rows under whatever value lies
//! beneath the null. We put them in that folder.

use crate::file_sinks::as_file_sink;
use crate::replacement::PartitionTask;
use crate::streams::batches;
use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::arrow::ipc::reader::FileReader;
use datafusion::common::file_options::csv_writer::CsvWriterOptions;
use datafusion::common::{internal_datafusion_err, parsers::CompressionTypeVariant};
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::object_store::path::{Path, PathPart};
use datafusion::object_store::{ObjectStore, ObjectStoreExt, memory::InMemory};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_datasource::file_sink_config::{FileSink, FileSinkConfig};
use futures::{TryStreamExt, stream};
use std::{io::Cursor, sync::Arc};
use url::Url;

const NULL_FOLDER_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
/// How DataFusion writes the zeroed values that are beneath new nulls, for each type of key.
const ZERO_VALUES: [&str; 4] = ["", "0", "false", "1970-01-01"];

/// How a sink divides its rows.
pub struct Folders {
    /// The indices of the partition columns, from the outermost folder in.
    pub keys: Vec<usize>,
    /// `None` for the sink of Arrow files, which cannot be told where to write.
    pub files: Option<Files>,
}

/// What is needed to give a sink whole files.
pub struct Files {
    /// The indices of the columns that are written into them.
    pub columns: Vec<usize>,
    /// A sink that names files as the real one would, and is quick to probe.
    namer: CsvSink,
}

impl Folders {
    /// `None` if the task's sink has no partition columns, or must be given its input as it comes. That includes
    /// a sink that is going to refuse its keys, so that it says why at once.
    pub async fn of(task: &PartitionTask) -> Option<Self> {
        let node = task.node::<DataSinkExec>();
        if node.input().boundedness().is_unbounded() {
            return None;
        }
        let schema = node.input().schema();
        let folders = match as_file_sink(node.sink()) {
            Some(sink) => Self::from_config(sink, &schema, task).await,
            None => Self::from_probe(node.sink(), &schema, task).await,
        };
        folders.filter(|folders| !folders.keys.is_empty())
    }

    async fn from_config(
        sink: &dyn FileSink,
        schema: &Schema,
        task: &PartitionTask,
    ) -> Option<Self> {
        let config = sink.config();
        let keys = config.table_partition_cols.iter().map(|(name, _)| schema.index_of(name).ok());
        let keys = keys.collect::<Option<Vec<_>>>()?;
        // After a join, other columns can have the name of a key. A sink leaves them all out.
        let is_written = |&column: &usize| {
            let is_named = |(key, _): &(String, _)| key == schema.field(column).name();
            config.keep_partition_by_columns || !config.table_partition_cols.iter().any(is_named)
        };
        let columns = Vec::from_iter((0..schema.fields().len()).filter(is_written));
        if keys.is_empty() || columns.is_empty() {
            return None;
        }
        let options =
            CsvWriterOptions::new(WriterBuilder::new(), CompressionTypeVariant::UNCOMPRESSED);
        let config = FileSinkConfig { keep_partition_by_columns: true, ..config.clone() };
        let namer = CsvSink::new(config, options);
        probe(&namer, row_of_nulls(&schema.project(&keys).ok()?).ok()?, task).await.ok()?;
        Some(Self { keys, files: Some(Files { columns, namer }) })
    }

    async fn from_probe(
        sink: &dyn DataSink,
        schema: &Schema,
        task: &PartitionTask,
    ) -> Option<Self> {
        let (path, file) = probe(sink, row_of_nulls(schema).ok()?, task).await.ok()?;
        let column_of = |folder: PathPart| {
            let names_it = |name| ZERO_VALUES.iter().any(|zero| folder_name(name, zero) == folder);
            schema.fields().iter().position(|field| names_it(field.name()))
        };
        let candidates = Vec::from_iter(path.parts().rev().skip(1).map_while(column_of));
        let mut keys = Vec::new();
        for column in candidates.into_iter().rev() {
            // The user's own path may have such a folder too. Only a key is missed when it has another name.
            let renamed = with_renamed(schema.field(column).name(), schema);
            if probe(sink, row_of_nulls(&renamed).ok()?, task).await.is_err() {
                keys.push(column);
            }
        }

        // An Arrow file has one dictionary for a column, and a sort would give each batch its own.
        let written = FileReader::try_new(Cursor::new(file), None).ok()?.schema();
        let mut types = written.flattened_fields().into_iter().map(|field| field.data_type());
        let has_dictionary = types.any(|it| matches!(it, DataType::Dictionary(..)));
        (!has_dictionary).then_some(Self { keys, files: None })
    }
}

impl Files {
    /// A new path in the folder for `key`, which is one row of the partition columns.
    pub async fn path_for(&self, key: &RecordBatch, task: &PartitionTask) -> Result<Path> {
        // What lies beneath a null need not be a valid value.
        let is_null = |column: usize| key.column(column).logical_null_count() > 0;
        let (schema, mut values, _) = row_of_nulls(key.schema_ref())?.into_parts();
        for column in (0..values.len()).filter(|&column| !is_null(column)) {
            values[column] = key.column(column).clone();
        }
        let (path, _) =
            probe(&self.namer, RecordBatch::try_new(schema.clone(), values)?, task).await?;

        // The path ends in a folder for each key, and the file's name.
        let mut parts = Vec::from_iter(path.parts());
        let first_folder = parts.len() - key.num_columns() - 1;
        for column in (0..key.num_columns()).filter(|&column| is_null(column)) {
            parts[first_folder + column] =
                folder_name(schema.field(column).name(), NULL_FOLDER_VALUE);
        }
        Ok(Path::from_iter(parts))
    }
}

fn folder_name(column: &str, value: &str) -> PathPart<'static> {
    format!("{column}={value}").into()
}

fn with_renamed(name: &str, schema: &Schema) -> Schema {
    let rename = |field: &FieldRef| match field.name() == name {
        true => Arc::new(Field::clone(field).with_name(format!("not {name}"))),
        false => field.clone(),
    };
    Schema::new(Vec::from_iter(schema.fields().iter().map(rename)))
}

fn row_of_nulls(schema: &Schema) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| {
        let is_nullable = true;
        (field.name(), new_null_array(field.data_type(), 1), is_nullable)
    });
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// Where the sink would write a row, and what.
async fn probe(
    sink: &dyn DataSink,
    row: RecordBatch,
    task: &PartitionTask,
) -> Result<(Path, Bytes)> {
    let store = Arc::new(InMemory::new());
    let context = task
        .context_with(|runtime| runtime.object_store_registry = Arc::new(OneStore(store.clone())));
    sink.write_all(batches(row.schema(), stream::iter([Ok(row)])), &context).await?;
    let file = store.list(None).try_next().await?;
    let path =
        file.ok_or_else(|| internal_datafusion_err!("a sink wrote no file for a row"))?.location;
    let contents = store.get(&path).await?.bytes().await?;
    Ok((path, contents))
}

/// Gives the same store for every URL.
#[derive(Debug)]
struct OneStore(Arc<dyn ObjectStore>);

impl ObjectStoreRegistry for OneStore {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, _: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.0.clone())
    }
}
