//! Filling a cache: each partition stays where it is computed, and the output is a receipt for it.
//!
//! Ballista keeps the output of exactly one attempt at each task, so the job's result names the
//! right partitions, however often tasks were retried and however it was planned again.

use super::node::Role;
use crate::holdings::Holdings;
use datafusion::arrow::array::{AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion_proto_common::protobuf_common as proto;
use forebay::Ticket;
use forebay_datafusion::internal::{
    BatchStream, PlanRef, batches, failure, partition_statistics, write_partition,
};
use prost::Message;
use std::sync::Arc;

#[derive(Debug)]
pub struct Fill {
    pub name: String,
    pub table_schema: SchemaRef,
}

fn receipt_schema() -> SchemaRef {
    let fields = ["ticket", "statistics"].map(|name| Field::new(name, DataType::Binary, false));
    Arc::new(Schema::new(fields.to_vec()))
}

impl Role for Fill {
    const NAME: &str = "ForebayFillExec";

    fn run(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let table = Holdings::of(&context)?.table(&self.name, self.table_schema.clone())?;
        let (writer, rows) =
            (table.next_writer().map_err(failure)?, input.execute(partition, context)?);
        let receipt = async move {
            let partition = write_partition(writer, rows).await?;
            if partition.rows() == 0 {
                table.free_partition(partition.index());
                return Ok(RecordBatch::new_empty(receipt_schema()));
            }
            let statistics =
                proto::Statistics::from(&partition_statistics(&partition, table.schema()));
            let cells = [partition.ticket().to_bytes(), statistics.encode_to_vec()];
            let columns = cells.map(|cell| Arc::new(BinaryArray::from_iter_values([cell])) as _);
            Ok(RecordBatch::try_new(receipt_schema(), columns.to_vec())?)
        };
        Ok(batches(receipt_schema(), futures::stream::once(receipt)))
    }

    fn schema(&self) -> Option<SchemaRef> {
        Some(receipt_schema())
    }

    fn details(&self) -> Option<String> {
        Some(self.name.clone())
    }
}

/// What a batch of a fill's output says.
pub fn receipts(batch: &RecordBatch) -> Result<Vec<(Ticket, Statistics)>> {
    let malformed = || internal_datafusion_err!("a fill's receipt cannot be read");
    let column = |at: usize| {
        batch.columns().get(at).and_then(|it| it.as_binary_opt::<i32>()).ok_or_else(malformed)
    };
    let receipt = |(ticket, statistics): (&[u8], &[u8])| {
        let statistics = proto::Statistics::decode(statistics).map_err(|_| malformed())?;
        Ok((Ticket::from_bytes(ticket).map_err(failure)?, Statistics::try_from(&statistics)?))
    };
    column(0)?.iter().flatten().zip(column(1)?.iter().flatten()).map(receipt).collect()
}
