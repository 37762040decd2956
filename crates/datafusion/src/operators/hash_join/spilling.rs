//! Runs a hash join on the library's [`HashJoin`], which keeps what fits and spills the rest.
//!
//! 1. Each batch of the build side is cut down to the columns that are needed, hashed and pushed.
//! 2. So is each batch of the probe side. Now and then the join is drained of the probe rows whose
//!    table is in memory.
//! 3. At the end it is drained of the rest, and of the build rows if the join type emits them alone.
//! 4. If the order of the probe side may matter to the plan, the output is sorted back into it.
//!
//! The join's calls run on the store's threads, and lookups on the runtime's. While it waits for input,
//! it answers revocations.

use super::matcher::Lookup;
use super::output::{JoinLayout, SingleRows};
use super::probe_order;
use super::side::SideHasher;
use super::table::{JoinTable, TABLE_ROW_BYTES};
use crate::error::failure;
use crate::replacement::PartitionTask;
use crate::streams::{BatchStream, Output, batches, coalesced, with_row_numbers};
use crate::workspace::{SpillMeter, Workspace, unless_revoked};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::JoinSide;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::{ExecutionPlan, coop::make_cooperative};
use forebay::buffer::{HashJoin, JoinStep, MatchFlags, Probe};
use forebay::{Async, Error, MIB};
use futures::TryStreamExt;
use std::sync::Arc;

/// The join is drained whenever so many bytes of probe rows have been pushed. Draining after each batch
/// would make a call for every few hundred rows.
const PROBE_BYTES_BETWEEN_DRAINS: usize = MIB;

/// Gives the join's rows, with its projection, order and limit. `right` is not polled until `left` has ended.
pub async fn spilling_join(
    task: &PartitionTask,
    left: BatchStream,
    right: BatchStream,
    workspace: Workspace,
) -> Result<BatchStream> {
    let stock = task.node::<HashJoinExec>();
    MetricBuilder::new(&task.metrics).counter("spilled_partitions", task.partition).add(1);
    let is_ordered = stock.maintains_input_order()[1] && probe_order::may_be_ordered(stock.right());
    let right = if is_ordered { with_row_numbers(right) } else { right };
    let layout = JoinLayout::new(stock, &right.schema())?;
    let schema = layout.schema.clone();

    let (build, probe) = (&layout.build.schema, &layout.probe.schema);
    let open = |account: &_| HashJoin::new(account, build.clone(), probe.clone(), TABLE_ROW_BYTES);
    let mut join = SpillingJoin {
        join: workspace.account.admit_async(open).await.map_err(failure)?.into_async(),
        layout,
        meter: workspace.meter(),
        batch_rows: task.context.session_config().batch_size(),
        is_not_in: stock.null_aware,
        has_probe_rows: false,
    };
    join.build(left).await?;
    let joined = batches(schema, async_try_stream(|output| join.probe(right, output)));
    let batch_rows = task.context.session_config().batch_size();
    if is_ordered {
        return probe_order::restore(joined, stock.fetch(), &workspace).await;
    }
    Ok(make_cooperative(coalesced(joined, batch_rows, stock.fetch())))
}

struct SpillingJoin {
    join: Async<HashJoin<RecordBatch, Arc<JoinTable>>>,
    layout: JoinLayout,
    meter: SpillMeter,
    batch_rows: usize,
    /// Whether it is the anti join of a `NOT IN`. In SQL a null on the right then lets no row pass, and a
    /// null on the left passes only if the right side is empty.
    is_not_in: bool,
    has_probe_rows: bool,
}

/// A step of the join, in a form that outlives the call.
enum Step {
    Lookup(Lookup),
    BuildRows(RecordBatch, MatchFlags),
}

impl From<Probe<'_, RecordBatch, Arc<JoinTable>>> for Step {
    fn from(probe: Probe<'_, RecordBatch, Arc<JoinTable>>) -> Self {
        let Probe { table, rows, is_last, build_matches, probe_matches, .. } = probe;
        Self::Lookup(Lookup { table: table.clone(), rows, is_last, build_matches, probe_matches })
    }
}

impl SpillingJoin {
    fn hasher(&self, side: JoinSide) -> SideHasher {
        SideHasher::new(SingleRows::of(self.layout.join_type, side).include_unmatched())
    }

    async fn next_input(&mut self, input: &mut BatchStream) -> Result<Option<RecordBatch>> {
        loop {
            match unless_revoked(input.try_next(), &self.join.revocations()).await {
                Some(batch) => return batch,
                None => self.join.answer_revocation().await.map_err(failure)?,
            }
        }
    }

    async fn build(&mut self, mut input: BatchStream) -> Result<()> {
        let mut hasher = self.hasher(JoinSide::Left);
        while let Some(batch) = self.next_input(&mut input).await? {
            let side = &self.layout.build;
            let (batch, hashes) = hasher.hash(side, side.arrange(&batch)?)?;
            self.meter.count(&batch)?;
            self.join.push_build(batch, hashes).await.map_err(failure)?;
        }
        Ok(())
    }

    async fn probe(mut self, mut input: BatchStream, mut output: Output) -> Result<()> {
        let mut hasher = self.hasher(JoinSide::Right);
        let mut undrained_bytes = 0;
        while let Some(batch) = self.next_input(&mut input).await? {
            let side = &self.layout.probe;
            let batch = side.arrange(&batch)?;
            self.has_probe_rows |= batch.num_rows() > 0;
            if self.is_not_in && side.keys(&batch).any(|key| key.logical_null_count() > 0) {
                return Ok(());
            }
            let (batch, hashes) = hasher.hash(side, batch)?;
            undrained_bytes += batch.get_array_memory_size();
            self.meter.count(&batch)?;
            self.join.push_probe(batch, hashes).await.map_err(failure)?;
            if undrained_bytes >= PROBE_BYTES_BETWEEN_DRAINS {
                undrained_bytes = 0;
                self.drain(&mut output).await?;
            }
        }
        // The operators below need their memory no longer, and the remaining tables may.
        drop(input);
        self.join.finish().await.map_err(failure)?;
        self.drain(&mut output).await
    }

    async fn next_step(&mut self) -> Result<Option<Step>> {
        let build = |rows| {
            let too_many = || Error::external("a join's table has over 2^32 rows");
            JoinTable::new(rows).map(Arc::new).ok_or_else(too_many)
        };
        let step = if SingleRows::of(self.layout.join_type, JoinSide::Left) == SingleRows::None {
            self.join.next_probe(build, |probe| probe.into()).await
        } else {
            let keep = |step: JoinStep<'_, _, _>| match step {
                JoinStep::Probe(probe) => probe.into(),
                JoinStep::BuildRows { rows, matches } => Step::BuildRows(rows.batch, matches),
            };
            self.join.next_step(build, keep).await
        };
        step.map_err(failure)
    }

    async fn drain(&mut self, output: &mut Output) -> Result<()> {
        while let Some(step) = self.next_step().await? {
            let layout = &self.layout;
            let single_rows = match step {
                Step::Lookup(lookup) => {
                    let mut matcher = layout.matcher(&lookup);
                    while let Some(pairs) = matcher.next_pairs(self.batch_rows)? {
                        match layout.join_pairs(&lookup, pairs)? {
                            Some(batch) => output.emit(batch).await,
                            // A frequent key can keep a filter busy for long.
                            None => tokio::task::coop::consume_budget().await,
                        }
                    }
                    if !lookup.is_last {
                        continue;
                    }
                    let Lookup { rows, probe_matches, .. } = &lookup;
                    layout.join_single_rows(JoinSide::Right, &rows.batch, probe_matches)?
                }
                Step::BuildRows(rows, matches) => {
                    if self.is_not_in && self.has_probe_rows {
                        for nulls in layout.build.keys(&rows).filter_map(|key| key.logical_nulls())
                        {
                            (0..nulls.len())
                                .filter(|&it| nulls.is_null(it))
                                .for_each(|it| matches.set(it));
                        }
                    }
                    layout.join_single_rows(JoinSide::Left, &rows, &matches)?
                }
            };
            if let Some(batch) = single_rows {
                output.emit(batch).await;
            }
        }
        Ok(())
    }
}
