//! Runs DataFusion's own hash join, once the memory pool has granted all that it will need.
//!
//! That join cannot spill, and fails the query if the memory pool refuses it. So:
//!
//! 1. We read the build side ourselves, and reserve an estimate of the join's memory as we go. If
//!    that is refused, the caller gets the rows back for a join that spills.
//! 2. Otherwise we make a copy of the join that builds on those rows. It runs with a private pool
//!    that refuses nothing, since our reservation already pays for it.
//! 3. When the hash table has been built, the private pool knows its true size, and we shrink our
//!    reservation to that.
//!
//! Reserving in step 1 may evict chunks, and block the thread on the disk.

use super::probe_gate::ProbeGate;
use crate::operators::build_block::BuildBlock;
use crate::operators::dynamic_filters::{filter_of, ignores_null_keys};
use crate::remote::RemoteScanExec;
use crate::replacement::{PartitionTask, PlanRef};
use crate::stream_input::StreamInputExec;
use crate::streams::{BatchStream, deferred, keeping_alive};
use crate::table::{KeyBitmap, KeyBitmapLookup, ScanExec, is_join_lookup};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::utils::memory::estimate_memory_size;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryPool, UnboundedMemoryPool};
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, Once};

/// What the join allocates for each row without telling its pool: the link to the next row with the
/// same hash.
const LINK_BYTES: usize = size_of::<u32>();
/// The join marks each build row that has matched with a bit, which we round up to a byte.
const MATCH_FLAG_BYTES: usize = 1;
/// A lower setting of the key density is taken as this, which keeps the estimate finite.
const MIN_KEY_DENSITY: f64 = 0.01;
/// Up to so many keys go to Forebay's scans as a list, which they test before they decode any other column.
const MAX_LISTED_KEYS: usize = 8192;

/// The outcome of trying to read a build side into memory.
pub enum BuildOutcome {
    /// It fits, and this join is ready to be probed.
    Fits(Arc<InMemoryJoin>),
    /// It does not fit. This is the whole build side again, from its first row.
    Overflows(BatchStream),
}

/// Reads a join's build side for as long as the memory pool grants what the join would need for it.
pub async fn try_build_in_memory(
    task: &PartitionTask,
    mut input: BatchStream,
) -> Result<BuildOutcome> {
    let density =
        task.context.session_config().options().execution.perfect_hash_join_min_key_density;
    // The join indexes its rows with a hash table, or with an array if the keys are dense integers.
    // Which one is not known yet, so reserve for the larger.
    let index_bytes = |rows: usize| {
        let dense = ((rows * size_of::<u32>()) as f64 / density.max(MIN_KEY_DENSITY)) as usize;
        Ok(estimate_memory_size::<(u32, u64)>(rows, 0)?.max(dense)
            + rows * (LINK_BYTES + MATCH_FLAG_BYTES))
    };
    let block = BuildBlock::gather(task, &mut input, index_bytes).await?;
    if !block.is_whole {
        return Ok(BuildOutcome::Overflows(block.put_back(input)));
    }
    InMemoryJoin::new(task, block).await.map(|join| BuildOutcome::Fits(Arc::new(join)))
}

/// A hash join whose memory is reserved. The reservation ends when this and all the streams from
/// [`probe`](Self::probe) have been dropped.
pub struct InMemoryJoin {
    join: HashJoinExec,
    /// The join's context, with the private pool. The probe side runs in the query's own context,
    /// so its operators are charged as usual.
    context: Arc<TaskContext>,
    filter: Option<Arc<DynamicFilterPhysicalExpr>>,
    /// The output of each partition that has been started for the filter's sake, until it is taken.
    started: Mutex<HashMap<usize, BatchStream>>,
}

impl InMemoryJoin {
    async fn new(task: &PartitionTask, block: BuildBlock) -> Result<Self> {
        let stock = task.node::<HashJoinExec>();
        // The copy publishes its keys to the scans that hold the stock join's dynamic filter. A partitioned
        // join cannot: its filter waits for a report from every partition, and some of them may be spilling instead.
        let filter = filter_of(&task.stock).filter(|_| stock.mode == PartitionMode::CollectLeft);
        let bitmap = filter.clone().and_then(|filter| Some((filter, key_bitmap(stock, &block)?)));
        let rows = block.rows;
        let (build, reservation) = block.into_build_side();
        let pool = Arc::new(UnboundedMemoryPool::default());
        let mut context = task.context_with(|runtime| runtime.memory_pool = pool.clone());
        if rows <= MAX_LISTED_KEYS && lists_keys_cheaply(stock) {
            let mut config = context.session_config().clone();
            let most =
                &mut config.options_mut().optimizer.hash_join_inlist_pushdown_max_distinct_values;
            *most = if *most == 0 { 0 } else { MAX_LISTED_KEYS.max(*most) };
            let listing = TaskContext::default().with_runtime(context.runtime_env());
            context = Arc::new(listing.with_session_config(config));
        }

        // The join first polls its probe side when the hash table is complete. That is our only
        // signal that the private pool has the true size and the filter is filled in, so the probe
        // stream calls this. The closure owns the reservation, and is kept by the join's probe node and
        // by each probe stream.
        let once = Once::new();
        let after_build = Arc::new(move || {
            once.call_once(|| {
                let mut true_size = pool.reserved() + rows * LINK_BYTES;
                if let Some((filter, bitmap)) = &bitmap {
                    true_size += bitmap.bytes();
                    replace_lookups(filter, |lookup| {
                        let key = lookup.children()[0].clone();
                        Some(Arc::new(KeyBitmapLookup { key, bitmap: Arc::downgrade(bitmap) }))
                    });
                }
                reservation.resize(reservation.size().min(true_size))
            });
        });
        let right = stock.right().clone();
        let query_context = task.context.clone();
        let gate = Arc::new(ProbeGate::default());
        let own_gate = gate.clone();
        let has_filter = filter.is_some();
        let probe = StreamInputExec::instead_of(stock.right(), move |partition| {
            let (right, context) = (right.clone(), query_context.clone());
            // With a filter every partition is started, also those that this process will never be asked for.
            let rows = match has_filter {
                true => deferred(right.schema(), async move { right.execute(partition, context) }),
                false => right.execute(partition, context)?,
            };
            let after_build = after_build.clone();
            Ok(own_gate.before(rows, move || after_build()))
        });
        let children: Vec<PlanRef> =
            vec![StreamInputExec::once(stock.left().properties().clone(), build), probe];
        let mut join = stock.builder().reset_state().with_new_children(children)?.build()?;
        if let Some(filter) = &filter {
            join = join.with_dynamic_filter_expr(filter.clone())?;
        }
        let mut new = Self { join, context, filter, started: Mutex::default() };
        let partitions =
            if has_filter { new.join.properties().partitioning.partition_count() } else { 0 };
        let outputs =
            (0..partitions).map(|partition| new.join.execute(partition, new.context.clone()));
        let outputs = gate.open_after_starting(outputs.collect::<Result<_>>()?).await;
        new.started.get_mut().extend(outputs.into_iter().enumerate());
        Ok(new)
    }

    /// Joins one partition of the probe side with the build side.
    pub fn probe(self: Arc<Self>, partition: usize) -> Result<BatchStream> {
        let started = self.started.lock().remove(&partition);
        let output =
            started.map_or_else(|| self.join.execute(partition, self.context.clone()), Ok)?;
        // The join drops its probe stream before it emits the unmatched build rows, so the output
        // stream must keep the reservation alive.
        Ok(keeping_alive(output, self))
    }
}

/// Whether the join has one integer key, and only Forebay's scans would get its list. DataFusion's are slow with a long one.
fn lists_keys_cheaply(join: &HashJoinExec) -> bool {
    let [(key, _)] = join.on() else { return false };
    let is_other_source = |node: &PlanRef| {
        let takes_list = node.is::<ScanExec>()
            || node.downcast_ref().is_some_and(RemoteScanExec::takes_long_lists);
        Ok(node.children().is_empty() && !takes_list)
    };
    matches!(key.data_type(&join.left().schema()), Ok(DataType::Int32 | DataType::Int64))
        && join.right().exists(is_other_source).is_ok_and(|exists| !exists)
}

/// The bitmap of the keys, if they are too many for a list and suit one.
fn key_bitmap(join: &HashJoinExec, block: &BuildBlock) -> Option<Arc<KeyBitmap>> {
    if block.rows <= MAX_LISTED_KEYS || !ignores_null_keys(join) || !lists_keys_cheaply(join) {
        return None;
    }
    block.key_bitmap(join.on()[0].0.downcast_ref::<Column>()?.index()).map(Arc::new)
}

/// Replaces each lookup in `filter` with what `replacement` gives for it, if anything.
fn replace_lookups(
    filter: &DynamicFilterPhysicalExpr,
    replacement: impl Fn(&Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>>,
) {
    let Ok(current) = filter.current() else { return };
    let replaced = |part| if is_join_lookup(part) { replacement(part) } else { Some(part.clone()) };
    _ = filter.update(conjunction(split_conjunction(&current).into_iter().filter_map(replaced)));
    // The filter remembers the condition that it last gave out, until it is asked again.
    _ = filter.current();
}

impl Drop for InMemoryJoin {
    /// The dynamic filter can have a handle on the hash table, and lives for as long as the plan.
    fn drop(&mut self) {
        if let Some(filter) = &self.filter {
            replace_lookups(filter, |_| None);
        }
    }
}
