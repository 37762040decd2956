//! [`ForebayTable`]: a Forebay table that SQL can read and change.
//!
//! Scans, `INSERT` and `TRUNCATE` are planned here. `DELETE` and `UPDATE` are taken over by the
//! rule [`ForebayChanges`](crate::ForebayChanges) before they reach this provider. A change may
//! wait for another writer of the table, so the step that commits it runs on a thread that may
//! block.

use super::{
    ScanExec, TableSnapshot, change_plan, pushdown_support, run_blocking, write::write_rows,
};
use crate::{replacement::PlanRef, streams::BatchStream};
use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, SchemaExt, Statistics, not_impl_err, plan_err};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use forebay::Table;
use std::{collections::HashMap, fmt, sync::Arc};

/// Lets SQL read a [`Table`], and change it with `INSERT INTO`, `DELETE`, `UPDATE` and `TRUNCATE`.
///
/// A scan reads the partitions that were there when it was planned. It takes projections, limits
/// and the filters that it can apply exactly. An insert adds to the end of the last partition.
/// Each statement takes effect whole or not at all.
///
/// ```
/// use datafusion::arrow::datatypes::{DataType, Field, Schema};
/// use forebay_datafusion::ForebayTable;
/// use std::sync::Arc;
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let store = forebay::Store::builder().build()?;
/// # let session = datafusion::prelude::SessionContext::new();
/// let schema = Schema::new(vec![Field::new("id", DataType::Int64, false)]);
/// let events = store.table("events", Arc::new(schema))?;
/// session.register_table("events", Arc::new(ForebayTable::new(events.clone())))?;
/// session.sql("INSERT INTO events VALUES (1), (2)").await?.collect().await?;
/// assert_eq!(events.size().rows, 2);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ForebayTable {
    table: Table,
    constraints: Constraints,
    column_defaults: HashMap<String, Expr>,
}

impl ForebayTable {
    /// Shares the table; nothing is copied.
    pub fn new(table: Table) -> Self {
        Self { table, constraints: Constraints::default(), column_defaults: HashMap::new() }
    }

    /// Takes the constraints and the defaults of another table. As in DataFusion's own, constraints are not checked.
    pub(crate) fn defined_as(self, other: &dyn TableProvider) -> Self {
        let names = self.table.schema().fields().iter().map(|field| field.name());
        let column_defaults = names
            .filter_map(|name| Some((name.clone(), other.get_column_default(name)?.clone())))
            .collect();
        Self {
            constraints: other.constraints().cloned().unwrap_or_default(),
            column_defaults,
            ..self
        }
    }

    /// The table that it was made with.
    pub fn table(&self) -> &Table {
        &self.table
    }
}

#[async_trait]
impl TableProvider for ForebayTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn constraints(&self) -> Option<&Constraints> {
        Some(&self.constraints)
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.column_defaults.get(column)
    }

    fn statistics(&self) -> Option<Statistics> {
        TableSnapshot::of(&self.table).ok().map(|snapshot| snapshot.statistics)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(pushdown_support(self.table.schema(), filters))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        let snapshot = Arc::new(TableSnapshot::of(&self.table)?);
        let schema = self.table.schema().clone();
        let statistics = snapshot.statistics.clone();
        let partitions = snapshot.partitions.len();
        let tasks = session.config().target_partitions();
        let scan = ScanExec::new(Arc::new(snapshot.clone()), schema, statistics, partitions, tasks);
        scan.sampled(&snapshot, filters).await.narrow(projection, filters, limit)
    }

    async fn insert_into(&self, _: &dyn Session, input: PlanRef, op: InsertOp) -> Result<PlanRef> {
        if op != InsertOp::Append {
            return not_impl_err!("a Forebay table takes INSERT INTO, but not {op}");
        }
        self.table.schema().logically_equivalent_names_and_types(&input.schema())?;
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(InsertSink(self.table.clone())), None)))
    }

    async fn delete_from(&self, _: &dyn Session, _: Vec<Expr>) -> Result<PlanRef> {
        refuse_without_rule()
    }

    async fn update(
        &self,
        _: &dyn Session,
        _: Vec<(String, Expr)>,
        _: Vec<Expr>,
    ) -> Result<PlanRef> {
        refuse_without_rule()
    }

    async fn truncate(&self, _: &dyn Session) -> Result<PlanRef> {
        let table = self.table.clone();
        change_plan(move || {
            let table = table.clone();
            let every_row = true;
            run_blocking(move || table.delete_where(every_row))
        })
    }
}

/// The error for a `DELETE` or an `UPDATE` that `ForebayChanges` has not taken over. The filters
/// that DataFusion passes may not be all of its conditions, so obeying them could change too many
/// rows.
fn refuse_without_rule() -> Result<PlanRef> {
    plan_err!(
        "to change a Forebay table, call `with_forebay` or add the rule `ForebayChanges`, and bind every parameter"
    )
}

/// The sink of an `INSERT`, which appends to the table's last partition.
#[derive(Debug)]
struct InsertSink(Table);

impl DisplayAs for InsertSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Forebay {}", *self.0)
    }
}

#[async_trait]
impl DataSink for InsertSink {
    fn schema(&self) -> &SchemaRef {
        self.0.schema()
    }

    async fn write_all(&self, input: BatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let table = self.0.clone();
        let writer =
            run_blocking(move || table.appender(table.highest_index()?.unwrap_or(0))).await?;
        write_rows(writer, input).await.map(|(_, rows)| rows)
    }
}
