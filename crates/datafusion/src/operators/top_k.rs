//! A sort with a limit, in memory that follows the rows that it keeps.
//!
//! DataFusion's keeps a whole batch for as long as one of its rows is among the best. So it gets only an
//! input that is small. Any other goes to Forebay's sorter, behind a [`Cutoff`] that drops most rows after
//! one comparison of their first key. The cutoff also becomes the sort's dynamic filter, with which a scan
//! skips data.

use super::dynamic_filters::filter_of;
use super::key_types::is_float;
use super::sort::{gather_if_small, sort};
use crate::replacement::{PartitionTask, Replacement};
use crate::streams::{BatchStream, batches, coalesced, compacted, deferred};
use crate::workspace::WorkspaceFactory;
use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::{gt, gt_eq, lt, lt_eq};
use datafusion::arrow::compute::{
    concat, filter, filter_record_batch, is_not_null, is_null, sort_limit,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, DynamicFilterPhysicalExpr, IsNullExpr, lit,
};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::{ExecutionPlanProperties, sorts::sort::SortExec};
use futures::TryStreamExt;
use std::sync::Arc;

/// For a greater limit, keeping the best keys would cost more than it saves.
const MAX_CUTOFF_ROWS: usize = 1 << 16;
/// The cutoff is tightened whenever the limit divided by this has passed it.
const TIGHTENING_DIVISOR: usize = 2;

/// Whether DataFusion's top-k could drop a row that belongs. It filters its input with SQL's comparisons, which
/// disagree with its sort about the zeros of floats, and about nulls within a nested value.
pub fn is_misjudged_by_stock(sort: &SortExec) -> Result<bool> {
    if sort.fetch().is_none() {
        return Ok(false);
    }
    let schema = sort.input().schema();
    let types = sort.expr().iter().map(|key| key.expr.data_type(&schema));
    let types = types.collect::<Result<Vec<_>>>()?;
    Ok(types.iter().any(|it| it.is_nested() || is_float(it)))
}

/// Runs in place of a `SortExec` that has a limit.
#[derive(Clone, Debug)]
pub struct SpillingTopK {
    workspaces: WorkspaceFactory,
    /// Whether only the best rows of all partitions together are of use, so that one's cutoff holds for all.
    shares_cutoff: bool,
}

impl SpillingTopK {
    pub fn new(workspaces: WorkspaceFactory) -> Self {
        Self { workspaces, shares_cutoff: true }
    }

    /// One that gives the best rows of each partition, whatever the others have.
    pub fn unshared(workspaces: WorkspaceFactory) -> Self {
        Self { workspaces, shares_cutoff: false }
    }
}

impl Replacement for SpillingTopK {
    fn run(&self, task: PartitionTask) -> Result<BatchStream> {
        // A plan that is run again still has the last run's cutoff, for which a scan would skip rows that belong.
        if let Some(filter) = filter_of(&task.stock) {
            filter.update(lit(true))?;
        }
        let input = task.execute_input()?;
        Ok(deferred(task.stock.schema(), top_k(task, input, self.clone())))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(self.clone())
    }
}

async fn top_k(
    task: PartitionTask,
    mut input: BatchStream,
    SpillingTopK { workspaces, shares_cutoff }: SpillingTopK,
) -> Result<BatchStream> {
    let block = gather_if_small(&task, &mut input).await?;
    let stock = task.node::<SortExec>();
    if block.is_whole && (!shares_cutoff || is_misjudged_by_stock(stock)?) {
        // With no limit it has no filter, so it sorts all the rows and we take the first.
        let whole_sort = Arc::new(stock.with_fetch(None));
        let sorted = block.run_stock_node(&PartitionTask { stock: whole_sort, ..task.clone() })?;
        return Ok(coalesced(sorted, task.context.session_config().batch_size(), stock.fetch()));
    }
    if block.is_whole {
        return block.run_stock_node(&task);
    }
    let mut input = block.put_back(input);
    if let Some(mut cutoff) = Cutoff::new(&task, shares_cutoff)? {
        let schema = input.schema();
        let mut rows = input;
        let passing = async_try_stream(|mut output| async move {
            while !cutoff.is_past_the_end
                && let Some(batch) = rows.try_next().await?
            {
                let passing = cutoff.apply(batch)?;
                if passing.num_rows() > 0 {
                    output.emit(passing).await;
                }
            }
            Ok(())
        });
        input = batches(schema, passing);
    }
    sort(input, stock.expr(), stock.fetch(), &workspaces.open(&task)?).await
}

/// A value of the first key, after which no row can be within the limit.
struct Cutoff {
    key: PhysicalSortExpr,
    limit: usize,
    /// One row, once that many have been seen.
    value: Option<ArrayRef>,
    /// The best keys so far, and those that have passed since. `None` once the memory for them is refused.
    candidates: Option<Vec<ArrayRef>>,
    reservation: MemoryReservation,
    dynamic_filter: Option<Arc<DynamicFilterPhysicalExpr>>,
    /// Whether a later key may put a row that ties with the cutoff within the limit.
    has_later_keys: bool,
    /// Whether the input is in the order of the first key.
    is_input_in_order: bool,
    /// Whether no later row of the input can pass.
    is_past_the_end: bool,
}

impl Cutoff {
    /// `None` if the sort is better off without.
    fn new(task: &PartitionTask, is_shared: bool) -> Result<Option<Self>> {
        let stock = task.node::<SortExec>();
        let key = stock.expr().first().clone();
        let data_type = key.expr.data_type(&stock.input().schema())?;
        let is_comparable =
            data_type.is_primitive() || data_type.is_string() || data_type.is_binary();
        let limit = stock.fetch().filter(|limit| (1..=MAX_CUTOFF_ROWS).contains(limit));
        let Some(limit) = limit.filter(|_| is_comparable && !is_volatile(&key.expr)) else {
            return Ok(None);
        };
        let consumer = MemoryConsumer::new(format!("{} keys", task.name())).with_can_spill(true);
        Ok(Some(Self {
            limit,
            value: None,
            candidates: Some(Vec::new()),
            reservation: consumer.register(task.context.memory_pool()),
            // The statistics of files leave NaNs out, so floats must not be pruned by them.
            dynamic_filter: filter_of(&task.stock)
                .filter(|_| is_shared && !data_type.is_floating()),
            has_later_keys: stock.expr().len() > 1,
            is_input_in_order: stock
                .input()
                .equivalence_properties()
                .ordering_satisfy([key.clone()])?,
            is_past_the_end: false,
            key,
        }))
    }

    /// The rows of `batch` that may be within the limit.
    fn apply(&mut self, mut batch: RecordBatch) -> Result<RecordBatch> {
        let mut keys = self.key.expr.evaluate(&batch)?.into_array(batch.num_rows())?;
        if let Some(passes) = self.passing(&keys)? {
            self.is_past_the_end = self.is_input_in_order && passes.false_count() > 0;
            if passes.true_count() == 0 {
                return Ok(batch.slice(0, 0));
            }
            batch = filter_record_batch(&batch, &passes)?;
            keys = filter(&keys, &passes)?;
        }
        self.consider(keys)?;
        Ok(batch)
    }

    /// How a key that passes compares with the cutoff.
    fn comparison(&self) -> Operator {
        match (self.key.options.descending, self.has_later_keys) {
            (false, false) => Operator::Lt,
            (false, true) => Operator::LtEq,
            (true, false) => Operator::Gt,
            (true, true) => Operator::GtEq,
        }
    }

    /// Which keys may be within the limit. `None` if all may. The result has no nulls.
    fn passing(&self, keys: &ArrayRef) -> Result<Option<BooleanArray>> {
        let Some(value) = &self.value else { return Ok(None) };
        let nulls_first = self.key.options.nulls_first;
        if value.is_null(0) {
            return Ok(match (nulls_first, self.has_later_keys) {
                (true, true) => Some(is_null(keys)?),
                (true, false) => {
                    Some(BooleanArray::new(BooleanBuffer::new_unset(keys.len()), None))
                }
                (false, true) => None,
                (false, false) => Some(is_not_null(keys)?),
            });
        }
        let compare = match self.comparison() {
            Operator::Lt => lt,
            Operator::LtEq => lt_eq,
            Operator::Gt => gt,
            _ => gt_eq,
        };
        let (passes, nulls) = compare(keys, &Scalar::new(value))?.into_parts();
        let passes = match nulls {
            Some(nulls) if nulls_first => &passes | &!nulls.inner(),
            Some(nulls) => &passes & nulls.inner(),
            None => passes,
        };
        Ok(Some(BooleanArray::new(passes, None)))
    }

    /// Notes keys that have passed, and tightens the cutoff if they are enough by now.
    fn consider(&mut self, keys: ArrayRef) -> Result<()> {
        let Some(candidates) = &mut self.candidates else { return Ok(()) };
        candidates.push(keys);
        let count: usize = candidates.iter().map(|keys| keys.len()).sum();
        let spare = if self.value.is_some() { self.limit.div_ceil(TIGHTENING_DIVISOR) } else { 0 };
        let is_tightened = count >= self.limit + spare;
        if is_tightened {
            let all = concat(&candidates.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            *candidates = vec![sort_limit(&all, Some(self.key.options), Some(self.limit))?];
        }
        let newest = candidates.last_mut().expect("it has one");
        *newest = compacted(newest)?;
        let tightened =
            is_tightened.then(|| compacted(&newest.slice(self.limit - 1, 1))).transpose()?;
        // They are copied once to be sorted.
        let bytes: usize = candidates.iter().map(|keys| 2 * keys.get_array_memory_size()).sum();
        if self.reservation.try_resize(bytes).is_err() {
            self.candidates = None;
            self.reservation.free();
        }
        if let Some(value) = tightened {
            self.publish(&value)?;
            self.value = Some(value);
        }
        Ok(())
    }

    /// Lets the scans of all partitions skip what is past `value`.
    fn publish(&self, value: &ArrayRef) -> Result<()> {
        let Some(dynamic_filter) = self.dynamic_filter.as_ref().filter(|_| value.is_valid(0))
        else {
            return Ok(());
        };
        let bound = lit(ScalarValue::try_from_array(value, 0)?);
        let mut condition: Arc<dyn PhysicalExpr> =
            Arc::new(BinaryExpr::new(self.key.expr.clone(), self.comparison(), bound));
        if self.key.options.nulls_first {
            let is_null = Arc::new(IsNullExpr::new(self.key.expr.clone()));
            condition = Arc::new(BinaryExpr::new(is_null, Operator::Or, condition));
        }
        dynamic_filter.update(condition)
    }
}
