//! The plan node that reads a cache, and the functions that find its tickets in a plan.
//!
//! The node is not a leaf. Its input is one of DataFusion's in-memory tables, with one ticket in
//! each partition:
//!
//! ```text
//! ForebayTicketScanExec    opens each partition's ticket in the local store, and scans those rows
//!   DataSourceExec         [ticket 0] [ticket 1] [ticket 2] ...
//! ```
//!
//! Ballista cuts a stage's plan down to a task's partitions, but only at the leaves that it knows.
//! A leaf of our own would be read whole by every task. With this shape each task gets only its own
//! tickets, and the scheduler reads them from the cut plan to learn where the task must run.
//!
//! A scan does not wait for the disk on its task's thread. The store's threads load spilled chunks,
//! and wake it.

use super::unary::{UnaryExec, UnaryOperator};
use crate::local_fills::LocalFills;
use datafusion::arrow::array::{AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::datasource::{memory::MemorySourceConfig, source::DataSourceExec};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{ExecutionPlan, StatisticsArgs};
use forebay::Ticket;
use forebay_datafusion::internal::{
    BatchStream, PlanRef, ScanExec, TableSnapshot, batches, failure, filter_above_scan,
    pushdown_support,
};
use std::{collections::HashSet, sync::Arc};

/// The table of tickets is padded to this many partitions. Ballista leaves an input of one
/// partition in its consumer's stage, where one task could need the tickets of two executors.
const MIN_TICKET_PARTITIONS: usize = 2;

/// The fill that a scan reads, described as a table.
pub struct ScannedFill {
    pub name: String,
    pub schema: SchemaRef,
    pub statistics: Statistics,
}

/// Scans the cached partitions that its input's tickets name. The codec sends the public fields.
#[derive(Debug)]
pub struct TicketScan {
    pub fill_name: String,
    pub table_schema: SchemaRef,
    /// The columns to output, as positions in `table_schema`.
    pub columns: Vec<usize>,
    pub filters: Vec<Expr>,
    pub limit: Option<usize>,
    /// The single-process scan that does the reading, and keeps the metrics. It has the columns,
    /// filters and limit above, but no rows of its own: it is given each ticket's partition.
    local_scan: Arc<ScanExec>,
}

impl TicketScan {
    /// Makes the operator, without its input. Fails unless a scan can apply every filter exactly.
    pub fn new(
        fill: ScannedFill,
        columns: Vec<usize>,
        filters: Vec<Expr>,
        limit: Option<usize>,
    ) -> Result<Self> {
        let ScannedFill { name: fill_name, schema: table_schema, statistics } = fill;
        let no_rows =
            Arc::new(TableSnapshot { partitions: Vec::new(), statistics: Statistics::default() });
        let (partitions, tasks) = (1, 1);
        let scan =
            ScanExec::new(Arc::new(no_rows), table_schema.clone(), statistics, partitions, tasks);
        let narrowed = scan.narrow(Some(&columns), &filters, limit)?;
        // `narrow` puts a filter node on top if the scan cannot apply one of the filters itself.
        let local_scan = narrowed
            .downcast_ref::<ScanExec>()
            .ok_or_else(|| internal_datafusion_err!("a scan cannot apply {filters:?}"))?;
        let local_scan = Arc::new(local_scan.clone());
        Ok(Self { fill_name, table_schema, columns, filters, limit, local_scan })
    }

    /// Plans a scan of the partitions that `tickets` name. The last three arguments are those of
    /// `TableProvider::scan`.
    pub fn plan(
        fill: ScannedFill,
        tickets: &[Ticket],
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        let all_columns = Vec::from_iter(0..fill.schema.fields().len());
        let support = pushdown_support(&fill.schema, &Vec::from_iter(filters));
        if support.iter().all(|support| *support == TableProviderFilterPushDown::Exact) {
            let columns = projection.cloned().unwrap_or(all_columns);
            return Self::new(fill, columns, filters.into(), limit)?.over_tickets(tickets);
        }
        // The provider promised to apply these filters, but the optimiser has since rewritten one
        // into a form that a scan does not know. Keep the promise with a filter above the scan.
        let unfiltered = Self::new(fill, all_columns, Vec::new(), None)?.over_tickets(tickets)?;
        filter_above_scan(unfiltered, filters, projection)
    }

    /// Makes a node of this operator, whose input has one of `tickets` in each partition.
    fn over_tickets(self, tickets: &[Ticket]) -> Result<PlanRef> {
        let schema = Arc::new(Schema::new(vec![Field::new("ticket", DataType::Binary, true)]));
        let mut cells: Vec<_> = tickets.iter().map(|ticket| Some(ticket.to_bytes())).collect();
        // The padding is null tickets, which have no rows and no owner.
        cells.resize(cells.len().max(MIN_TICKET_PARTITIONS), None);
        let mut partitions = Vec::new();
        for cell in cells {
            let column = Arc::new(BinaryArray::from_iter([cell]));
            partitions.push(vec![RecordBatch::try_new(schema.clone(), vec![column])?]);
        }
        let input = MemorySourceConfig::try_new_exec(&partitions, schema, None)?;
        Ok(UnaryExec::<Self>::plan(self, input))
    }
}

impl UnaryOperator for TicketScan {
    const NAME: &str = "ForebayTicketScanExec";

    fn execute(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        // The input is never executed: the ticket is read straight from its plan.
        let ticket_batches = ticket_table(input)?.partitions().get(partition);
        let ticket_batches =
            ticket_batches.ok_or_else(|| internal_datafusion_err!("no ticket {partition}"))?;
        let Some(ticket) = ticket_in(ticket_batches)? else {
            return Ok(batches(self.local_scan.schema(), futures::stream::empty()));
        };
        let source = LocalFills::of_task(&context)?.open(&ticket)?;
        // The source has only the ticket's partition, so read all that it has.
        let (first, step) = (0, 1);
        Ok(self.local_scan.read(source, (first, step), partition, &context))
    }

    fn output_schema(&self) -> Option<SchemaRef> {
        Some(self.local_scan.schema())
    }

    fn explain_details(&self) -> Option<String> {
        Some(format!("{}, {}", self.fill_name, self.local_scan.explain_parts().join(", ")))
    }

    fn statistics(&self) -> Option<Arc<Statistics>> {
        self.local_scan.statistics_from_inputs(&[], &StatisticsArgs::new()).ok()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.local_scan.metrics()
    }
}

/// Returns a scan's input as its table of tickets. Fails if a planner has put a node in between.
fn ticket_table(input: &PlanRef) -> Result<&MemorySourceConfig> {
    let table =
        input.downcast_ref::<DataSourceExec>().and_then(|exec| exec.data_source().downcast_ref());
    table.ok_or_else(|| {
        internal_datafusion_err!("{} stands between a scan and its tickets", input.name())
    })
}

/// Decodes the ticket in one partition of a table of tickets. Returns `None` for padding.
fn ticket_in(partition: &[RecordBatch]) -> Result<Option<Ticket>> {
    let cells = partition.first().and_then(|batch| batch.columns().first()?.as_binary_opt::<i32>());
    let cell = cells.and_then(|cells| cells.iter().next());
    let cell = cell.ok_or_else(|| internal_datafusion_err!("a scan's partition has no ticket"))?;
    cell.map(|bytes| Ticket::from_bytes(bytes).map_err(failure)).transpose()
}

fn for_each_scan(
    plan: &PlanRef,
    mut visit: impl FnMut(&UnaryExec<TicketScan>) -> Result<()>,
) -> Result<()> {
    let visit_node = |node: &PlanRef| {
        if let Some(scan) = node.downcast_ref() {
            visit(scan)?;
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(visit_node).map(drop)
}

/// Returns the tickets of every scan in `plan`.
pub fn tickets_read(plan: &PlanRef) -> Result<Vec<Ticket>> {
    let mut tickets = Vec::new();
    for_each_scan(plan, |scan| {
        for partition in ticket_table(&scan.input)?.partitions() {
            tickets.extend(ticket_in(partition)?);
        }
        Ok(())
    })?;
    Ok(tickets)
}

/// Adds the name of every fill that `plan` reads to `fill_names`.
pub fn collect_fills_read(plan: &PlanRef, fill_names: &mut HashSet<String>) {
    let visited = for_each_scan(plan, |scan| {
        fill_names.insert(scan.operator.fill_name.clone());
        Ok(())
    });
    visited.expect("the visitor cannot fail");
}
