//! Sorts a stream with Forebay's sorter, for `ORDER BY` and for operators that need their rows in order.
//!
//! 1. Each batch gets a column for every key that is an expression or holds a map or a union, and is pushed to the sorter.
//! 2. The sorter spills by itself at its workspace's limit. We also make it spill when the query is
//!    short of memory, because DataFusion's operators cannot wait for it to answer a revocation.
//! 3. The sorted rows come out without the added columns.
//!
//! The sorter's calls run on the store's threads. Floats are in Arrow's total order. An `ORDER BY` whose input turns out to be
//! small goes to DataFusion's operator instead.

use super::build_block::BuildBlock;
use super::ordered_keys::in_sortable_form;
use crate::replacement::{PartitionTask, Replacement};
use crate::streams::{BatchStream, batch_with_row_count, batches, deferred, keeping_alive};
use crate::workspace::{Workspace, WorkspaceFactory, unless_revoked};
use crate::{error::failure, pool::headroom};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalSortExpr, expressions::Column};
use datafusion::physical_plan::sorts::sort::SortExec;
use forebay::buffer::{SortKey, Sorter};
use forebay::{FloatOrder, MIB};
use futures::{StreamExt, TryStreamExt, stream};
use std::sync::Arc;

/// DataFusion's own operator gets an input that it can sort in so much memory.
const MAX_STOCK_BYTES: usize = 4 * MIB;
/// What that keeps for a row, beside its batch and a copy of its keys.
const STOCK_ROW_BYTES: usize = 64;

/// A sorter spills early only after it has taken in the limit divided by this, so that a query
/// that stays short of memory does not write a tiny run for every batch.
const MIN_EARLY_SPILL_DIVISOR: usize = 64;

/// Runs in place of a `SortExec` that has no limit.
#[derive(Debug)]
pub struct SpillingSort(pub WorkspaceFactory);

impl Replacement for SpillingSort {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        let mut input = task.execute_input()?;
        let workspaces = self.0.clone();
        Ok(deferred(task.stock.schema(), async move {
            let block = gather_if_small(&task, &mut input).await?;
            if block.is_whole {
                return block.run_stock_node(&task);
            }
            let (order, workspace) = (task.node::<SortExec>().expr(), workspaces.open(&task)?);
            sort(block.put_back(input), order, None, &workspace).await
        }))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(Self(self.0.clone()))
    }
}

/// Reads the input of a sort for as long as it is so small that DataFusion's operator is the faster.
pub async fn gather_if_small(task: &PartitionTask, input: &mut BatchStream) -> Result<BuildBlock> {
    // That operator would not be charged for keys that it computes, and can overflow a dictionary's keys as it merges.
    let schema = input.schema();
    let has_known_size = |key: &PhysicalSortExpr| {
        key.expr.is::<Column>() || key.expr.data_type(&schema).is_ok_and(|it| it.is_primitive())
    };
    let is_dictionary = |field: &&Field| matches!(field.data_type(), DataType::Dictionary(..));
    let suits_stock = task.node::<SortExec>().expr().iter().all(has_known_size)
        && !schema.flattened_fields().iter().any(is_dictionary);
    let most_bytes = if suits_stock { MAX_STOCK_BYTES } else { 0 };
    BuildBlock::gather_up_to(most_bytes, task, input, |rows| Ok(rows * STOCK_ROW_BYTES)).await
}

/// Reads all of `input`, and returns its first `limit` rows in order.
pub async fn sort(
    mut input: BatchStream,
    order: &[PhysicalSortExpr],
    limit: Option<usize>,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let schema = input.schema();
    let account = &workspace.account;
    let layout = SorterLayout::new(&schema, order)?;
    // Opening a sorter sets its minimum memory aside. Wait for the first batch, so that the
    // operators below can use that memory until they have produced one.
    let Some(first) = input.try_next().await? else { return Ok(batches(schema, stream::empty())) };
    let open = |account: &_| {
        let builder = Sorter::builder(account).limit(limit.unwrap_or(usize::MAX));
        builder.batches(layout.schema.clone(), layout.keys.clone())
    };
    let sorter = account.admit_async(open).await.map_err(failure)?;
    // DataFusion's sort takes ordered dictionaries that contradict each other, so we must too.
    let mut sorter = sorter.allow_dictionary_conflicts().into_async();

    let memory_limit = account.limit();
    let mut meter = workspace.meter();
    let mut rows_taken = 0;
    let mut bytes_since_spill = 0;
    let mut next = Some(first);
    while let Some(batch) = next {
        // A sorter keeps little more than twice its limit.
        if rows_taken < limit.map_or(usize::MAX, |limit| limit.saturating_mul(2)) {
            meter.count(&batch)?;
        }
        rows_taken += batch.num_rows();
        bytes_since_spill += batch.get_array_memory_size();
        sorter.push(layout.with_keys(&batch)?).await.map_err(failure)?;
        if bytes_since_spill > memory_limit / MIN_EARLY_SPILL_DIVISOR
            && account.available() < headroom(memory_limit)
        {
            sorter.spill().await.map_err(failure)?;
            bytes_since_spill = 0;
        }
        // The sorter has copied the rows, so do not keep them while waiting for more.
        drop(batch);
        next = loop {
            match unless_revoked(input.try_next(), &sorter.revocations()).await {
                Some(batch) => break batch?,
                None => sorter.answer_revocation().await.map_err(failure)?,
            }
        };
    }
    // Free the memory of the operators below before judging how much is left.
    drop(input);
    // The sorted rows may wait long for a reader, and meanwhile only a request that can wait
    // gets their memory. So they stay in memory only if there is plenty.
    if account.available() < 2 * headroom(memory_limit) {
        sorter.spill().await.map_err(failure)?;
    }

    let output_schema = schema.clone();
    let without_keys = sorter.finish().await.map_err(failure)?.map(move |batch| {
        let batch = batch.map_err(failure)?;
        let columns = batch.columns()[..output_schema.fields().len()].to_vec();
        batch_with_row_count(&output_schema, columns, batch.num_rows())
    });
    Ok(keeping_alive(batches(schema, without_keys), meter))
}

/// The columns that the sorter is given: those of the input, and then one for each key that has to
/// be computed.
struct SorterLayout<'a> {
    schema: SchemaRef,
    keys: Vec<SortKey>,
    /// The keys that have a column added for them, in the order of those columns.
    computed: Vec<&'a PhysicalSortExpr>,
}

impl<'a> SorterLayout<'a> {
    fn new(input: &Schema, order_by: &'a [PhysicalSortExpr]) -> Result<Self> {
        let mut fields = input.fields().to_vec();
        let mut keys = Vec::new();
        let mut computed = Vec::new();
        for key in order_by {
            let data_type = key.expr.data_type(input)?;
            let is_sortable = SortKey::supports(&data_type);
            let column_index = match key.expr.downcast_ref::<Column>().filter(|_| is_sortable) {
                Some(column) => column.index(),
                None => {
                    let data_type = if is_sortable { data_type } else { DataType::Binary };
                    let name = format!("__forebay_sort_key_{}", computed.len());
                    fields.push(Arc::new(Field::new(name, data_type, true)));
                    computed.push(key);
                    fields.len() - 1
                }
            };
            // The bytes that stand for an unsortable key are in its order already.
            let sort_key = if key.options.descending && is_sortable {
                SortKey::descending(column_index)
            } else {
                SortKey::ascending(column_index)
            };
            let sort_key = sort_key.float_order(FloatOrder::Total);
            keys.push(if key.options.nulls_first { sort_key.nulls_first() } else { sort_key });
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), keys, computed })
    }

    /// Adds the computed keys to a batch of the input.
    fn with_keys(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = batch.columns().to_vec();
        for key in &self.computed {
            columns
                .push(in_sortable_form(key.evaluate_to_sort_column(batch)?.values, key.options)?);
        }
        batch_with_row_count(&self.schema, columns, batch.num_rows())
    }
}
