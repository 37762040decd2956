//! Sorting a stream with Forebay's sorter.

use super::dictionary_order::without_dictionary_order;
use super::room::{Room, Workspace};
use crate::stand_in::{Runner, Task};
use crate::streams::{BatchStream, assemble, batches, deferred, holding};
use crate::{error::failure, pool::headroom};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::utils::normalize_float_zero;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalSortExpr, expressions::Column};
use datafusion::physical_plan::{coop::make_cooperative, sorts::sort::SortExec};
use forebay::buffer::{SortKey, Sorter};
use forebay::{ErrorKind, FloatOrder};
use futures::{TryStreamExt, stream};
use std::sync::Arc;

/// Stands in for a `SortExec`.
#[derive(Debug)]
pub struct Sort(pub Room);

impl Runner for Sort {
    fn run(&self, task: Task) -> Result<BatchStream> {
        let (node, workspace) = (task.node::<SortExec>(), self.0.open(&task)?);
        let input = node.input().execute(task.partition, task.context.clone())?;
        let (keys, limit) = (node.expr().to_vec(), node.fetch());
        let sorted = async move { sort(input, Order::Total(&keys), limit, &workspace).await };
        Ok(deferred(task.stock.schema(), sorted))
    }

    fn fresh(&self) -> Box<dyn Runner> {
        Box::new(Self(self.0.clone()))
    }
}

#[derive(Clone, Copy)]
pub enum Order<'a> {
    Total(&'a [PhysicalSortExpr]),
    /// With -0.0 equal to 0.0, as joins compare them.
    ForJoin(&'a [PhysicalSortExpr]),
}

/// Reads all of `input`, and returns its first `limit` rows in order.
pub async fn sort(
    mut input: BatchStream,
    order: Order<'_>,
    limit: Option<usize>,
    workspace: &Workspace,
) -> Result<BatchStream> {
    let (schema, account) = (input.schema(), &workspace.account);
    let rows = Rows::new(&schema, order)?;
    // The sorter's minimum is not set aside while the operators below it work on their first row.
    let Some(first) = input.try_next().await? else { return Ok(batches(schema, stream::empty())) };
    let new_sorter = |schema| {
        Sorter::builder(account)
            .limit(limit.unwrap_or(usize::MAX))
            .batches(schema, rows.keys.clone())
    };
    let mut sorter = new_sorter(rows.schema.clone()).map_err(failure)?;
    // The sorter keeps the order of an ordered dictionary, and refuses a batch that contradicts it.
    // DataFusion's sort takes any dictionaries, so the rows then move to a sorter that does too.
    let mut without_order = without_dictionary_order(&rows.schema);

    let mut meter = workspace.meter();
    let (mut next, mut unspilled, limit) = (Some(first), 0, account.limit());
    while let Some(batch) = next {
        meter.count(&batch)?;
        unspilled += batch.get_array_memory_size();
        let keyed = rows.of(&batch)?;
        if let Err(error) = sorter.push(&keyed) {
            let is_refusal = matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::TooLarge);
            let Some(schema) = without_order.take().filter(|_| is_refusal) else {
                return Err(failure(error));
            };
            let earlier = std::mem::replace(&mut sorter, new_sorter(schema).map_err(failure)?);
            // A sorter that has failed for another reason gives that reason here.
            for batch in earlier.finish().map_err(failure)?.chain([Ok(keyed.clone())]) {
                batch.and_then(|batch| sorter.push(&batch)).map_err(failure)?;
            }
        }
        if unspilled > limit / 64 && account.available() < headroom(limit) {
            sorter.spill().map_err(failure)?;
            unspilled = 0;
        }
        drop((batch, keyed));
        next = input.try_next().await?;
    }
    drop(input);
    // Its rows may wait long for a reader, and meanwhile it answers no revocation.
    if account.available() < 2 * headroom(limit) {
        sorter.spill().map_err(failure)?;
    }
    let (sorted, output) = (sorter.finish().map_err(failure)?, schema.clone());
    let restored = sorted.map(move |batch| {
        let batch = batch.map_err(failure)?;
        assemble(&output, batch.columns()[..output.fields().len()].to_vec(), batch.num_rows())
    });
    Ok(make_cooperative(holding(batches(schema, stream::iter(restored)), meter)))
}

/// The rows as the sorter has them: columns named by position, and then the keys that are not
/// among those.
struct Rows<'a> {
    schema: SchemaRef,
    keys: Vec<SortKey>,
    computed: Vec<&'a PhysicalSortExpr>,
    for_join: bool,
}

impl<'a> Rows<'a> {
    fn new(input: &Schema, order: Order<'a>) -> Result<Self> {
        let (Order::Total(order_by) | Order::ForJoin(order_by)) = order;
        let for_join = matches!(order, Order::ForJoin(_));
        let fields = input.fields().iter().enumerate();
        let mut fields: Vec<_> =
            fields.map(|(at, field)| Field::clone(field).with_name(at.to_string())).collect();
        let (mut keys, mut computed) = (Vec::new(), Vec::new());
        for key in order_by {
            let data_type = key.expr.data_type(input)?;
            let is_rewritten = for_join && data_type.is_floating();
            let name = match key.expr.downcast_ref::<Column>() {
                Some(column) if !is_rewritten => column.index().to_string(),
                _ => {
                    let name = fields.len().to_string();
                    fields.push(Field::new(&name, data_type, true));
                    computed.push(key);
                    name
                }
            };
            let options = key.options;
            let key = if options.descending {
                SortKey::descending(name)
            } else {
                SortKey::ascending(name)
            };
            let key = key.float_order(FloatOrder::Total);
            keys.push(if options.nulls_first { key.nulls_first() } else { key });
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), keys, computed, for_join })
    }

    fn of(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = batch.columns().to_vec();
        for key in &self.computed {
            let values = key.evaluate_to_sort_column(batch)?.values;
            columns.push(if self.for_join { normalize_float_zero(&values) } else { values });
        }
        assemble(&self.schema, columns, batch.num_rows())
    }
}
