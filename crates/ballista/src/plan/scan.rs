//! Reading a cache: a node over a table of tickets, one in each partition.
//!
//! Ballista cuts a stage's plan down to a task's partitions, but only at the leaves that it knows.
//! A leaf of our own would be read whole by every task, so the tickets are in one of DataFusion's.

use super::node::{Node, Role};
use crate::holdings::Holdings;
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

#[derive(Debug)]
pub struct TicketScan {
    pub fill: String,
    pub table_schema: SchemaRef,
    pub columns: Vec<usize>,
    pub filters: Vec<Expr>,
    pub limit: Option<usize>,
    /// A scan of no partitions, which is lent each ticket's.
    scan: Arc<ScanExec>,
}

impl TicketScan {
    /// The filters must be ones that a scan claims.
    pub fn new(
        fill: String,
        (table_schema, statistics): (SchemaRef, Statistics),
        columns: Vec<usize>,
        filters: Vec<Expr>,
        limit: Option<usize>,
    ) -> Result<Self> {
        let nothing =
            Arc::new(TableSnapshot { partitions: Vec::new(), statistics: Statistics::default() });
        let scan = ScanExec::new(Arc::new(nothing), table_schema.clone(), statistics, 1, 1);
        let scan = scan.narrow(Some(&columns), &filters, limit)?;
        let scan = scan
            .downcast_ref::<ScanExec>()
            .ok_or_else(|| internal_datafusion_err!("a scan cannot apply {filters:?}"))?;
        Ok(Self { fill, table_schema, columns, filters, limit, scan: Arc::new(scan.clone()) })
    }

    /// Takes what a provider's `scan` was given.
    pub fn plan(
        fill: &str,
        table: (SchemaRef, Statistics),
        tickets: &[Ticket],
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        let (schema, all) = (table.0.clone(), Vec::from_iter(0..table.0.fields().len()));
        let claims = pushdown_support(&schema, &Vec::from_iter(filters));
        if claims.iter().all(|claim| *claim == TableProviderFilterPushDown::Exact) {
            let columns = projection.cloned().unwrap_or(all);
            return Self::new(fill.into(), table, columns, filters.into(), limit)?.over(tickets);
        }
        // The optimiser has rewritten a filter since it was claimed.
        let whole = Self::new(fill.into(), table, all, Vec::new(), None)?.over(tickets)?;
        filter_above_scan(whole, filters, projection)
    }

    fn over(self, tickets: &[Ticket]) -> Result<PlanRef> {
        let schema = Arc::new(Schema::new(vec![Field::new("ticket", DataType::Binary, true)]));
        let mut cells: Vec<_> = tickets.iter().map(|ticket| Some(ticket.to_bytes())).collect();
        // Ballista leaves an input of one partition in its consumer's stage, where it could meet
        // another executor's ticket. Null tickets have no rows and no owner.
        cells.resize(cells.len().max(2), None);
        let partitions = cells.into_iter().map(|cell| {
            Ok(vec![RecordBatch::try_new(
                schema.clone(),
                vec![Arc::new(BinaryArray::from_iter([cell]))],
            )?])
        });
        let partitions = partitions.collect::<Result<Vec<_>>>()?;
        Ok(Node::<Self>::plan(self, MemorySourceConfig::try_new_exec(&partitions, schema, None)?))
    }
}

impl Role for TicketScan {
    const NAME: &str = "ForebayTicketScanExec";

    fn run(
        &self,
        input: &PlanRef,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let rows = leaf(input)?.partitions().get(partition);
        let rows = rows.ok_or_else(|| internal_datafusion_err!("no ticket {partition}"))?;
        let Some(ticket) = ticket(rows)? else {
            return Ok(batches(self.scan.schema(), futures::stream::empty()));
        };
        Ok(self.scan.read(Holdings::of(&context)?.open(&ticket)?, (0, 1), partition, &context))
    }

    fn schema(&self) -> Option<SchemaRef> {
        Some(self.scan.schema())
    }

    fn details(&self) -> Option<String> {
        Some(format!("{}, {}", self.fill, self.scan.explain_parts().join(", ")))
    }

    fn statistics(&self) -> Option<Arc<Statistics>> {
        self.scan.statistics_from_inputs(&[], &StatisticsArgs::new()).ok()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.scan.metrics()
    }
}

fn leaf(input: &PlanRef) -> Result<&MemorySourceConfig> {
    let source =
        input.downcast_ref::<DataSourceExec>().and_then(|it| it.data_source().downcast_ref());
    source.ok_or_else(|| {
        internal_datafusion_err!("{} stands between a scan and its tickets", input.name())
    })
}

fn ticket(partition: &[RecordBatch]) -> Result<Option<Ticket>> {
    let cells = partition.first().and_then(|batch| batch.columns().first()?.as_binary_opt::<i32>());
    let cell = cells.and_then(|cells| cells.iter().next());
    let cell = cell.ok_or_else(|| internal_datafusion_err!("a scan's partition has no ticket"))?;
    cell.map(|bytes| Ticket::from_bytes(bytes).map_err(failure)).transpose()
}

fn for_each_scan(
    plan: &PlanRef,
    mut visit: impl FnMut(&Node<TicketScan>) -> Result<()>,
) -> Result<()> {
    let visit = |node: &PlanRef| {
        node.downcast_ref().map_or(Ok(()), &mut visit).map(|()| TreeNodeRecursion::Continue)
    };
    plan.apply(visit).map(drop)
}

/// Every ticket in a plan.
pub fn tickets_read(plan: &PlanRef) -> Result<Vec<Ticket>> {
    let mut tickets = Vec::new();
    for_each_scan(plan, |scan| {
        leaf(&scan.input)?
            .partitions()
            .iter()
            .try_for_each(|it| ticket(it).map(|it| tickets.extend(it)))
    })?;
    Ok(tickets)
}

/// Adds the names of the fills that a plan reads.
pub fn fills_read(plan: &PlanRef, fills: &mut HashSet<String>) {
    let noted = for_each_scan(plan, |scan| {
        fills.insert(scan.role.fill.clone());
        Ok(())
    });
    noted.expect("the visitor cannot fail");
}
