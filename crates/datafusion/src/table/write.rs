//! Writing a stream to a partition.

use crate::error::failure;
use crate::streams::{Batches, assemble};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::error::Result;
use forebay::{TablePartition, TableWriter};
use futures::TryStreamExt;

/// Publishes the partition only if the stream ends well.
pub async fn write_partition(
    mut writer: TableWriter,
    mut input: Batches,
) -> Result<TablePartition> {
    let (schema, strict) =
        (writer.schema().clone(), CastOptions { safe: false, ..Default::default() });
    while let Some(batch) = input.try_next().await? {
        // A physical plan may differ from its logical one in names, and in those of nested fields.
        let columns = batch.columns().iter().zip(schema.fields());
        let columns =
            columns.map(|(array, field)| cast_with_options(array, field.data_type(), &strict));
        let batch = assemble(&schema, columns.collect::<Result<_, _>>()?, batch.num_rows())?;
        writer.write(&batch).map_err(failure)?;
        // Encoding takes long enough that other tasks, and cancellation, should get a turn.
        tokio::task::yield_now().await;
    }
    writer.finish().map_err(failure)
}
