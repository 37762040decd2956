//! The plan node that fills a cache. It runs on executors, above the cache's own plan.
//!
//! Each partition of its input is written to the store of the executor that computes it. In place
//! of the rows, the node outputs a *receipt*: one row with the partition's ticket and statistics.
//! The scheduler collects the receipts as the job's result.
//!
//! Ballista keeps the output of exactly one attempt at each task. So the receipts name each row
//! exactly once, however often tasks were retried or the job was planned again. Partitions that
//! other attempts left behind are in no receipt, and the scheduler later has them freed.
//!
//! Writing blocks the task's thread while the store spills to make room.

use super::unary::UnaryOperator;
use crate::local_fills::LocalFills;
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

/// The positions of a receipt's columns.
const TICKET_COLUMN: usize = 0;
const STATISTICS_COLUMN: usize = 1;

fn receipt_schema() -> SchemaRef {
    let fields = ["ticket", "statistics"].map(|name| Field::new(name, DataType::Binary, false));
    Arc::new(Schema::new(fields.to_vec()))
}

/// Stores each partition of its input on the executor that runs it, and outputs a receipt for it.
#[derive(Debug)]
pub struct FillWriter {
    /// The fill's name, which is also that of its table on every executor.
    pub fill_name: String,
    pub table_schema: SchemaRef,
}

impl UnaryOperator for FillWriter {
    const NAME: &str = "ForebayFillExec";

    fn execute(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let fills = LocalFills::of_task(&context)?;
        let table = fills.table_for(&self.fill_name, self.table_schema.clone())?;
        // The store picks the index. `partition` counts only within this task's plan, and two
        // attempts at one task must not replace each other's rows.
        let writer = table.next_writer().map_err(failure)?;
        let rows = input.execute(partition, context)?;
        let receipt = async move {
            let partition = write_partition(writer, rows).await?;
            if partition.rows() == 0 {
                // A ticket for no rows would only tie later queries to this executor.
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

    fn output_schema(&self) -> Option<SchemaRef> {
        Some(receipt_schema())
    }

    fn explain_details(&self) -> Option<String> {
        Some(self.fill_name.clone())
    }
}

/// Reads a batch of a fill's output, and returns the ticket and the statistics of each partition.
pub fn parse_receipts(batch: &RecordBatch) -> Result<Vec<(Ticket, Statistics)>> {
    let malformed = || internal_datafusion_err!("a fill's receipt cannot be read");
    let binary_column = |index: usize| {
        let column = batch.columns().get(index);
        column.and_then(|column| column.as_binary_opt::<i32>()).ok_or_else(malformed)
    };
    let parse = |(ticket, statistics): (&[u8], &[u8])| {
        let statistics = proto::Statistics::decode(statistics).map_err(|_| malformed())?;
        Ok((Ticket::from_bytes(ticket).map_err(failure)?, Statistics::try_from(&statistics)?))
    };
    let tickets = binary_column(TICKET_COLUMN)?.iter().flatten();
    let statistics = binary_column(STATISTICS_COLUMN)?.iter().flatten();
    tickets.zip(statistics).map(parse).collect()
}
