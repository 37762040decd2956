//! Recognises the query of a `CREATE TABLE` statement.
//!
//! For that statement, DataFusion's session makes these calls on one thread, with nothing to await between them:
//!
//! 1. It optimises the query.
//! 2. It looks the new name up, and finds no table or removes the one that it finds.
//! 3. It optimises the result of step 1 again.
//! 4. It has that planned.
//!
//! A program can make the same calls by itself. Its query then gives the right rows, but only once it has all of them, and needs
//! room for them in the store. If a rule of the user's rebuilds the plan between steps 1 and 3, the statement runs as on stock.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, tree_node::Transformed};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use std::cell::Cell;
use std::sync::{Arc, Weak};

const RULE_NAME: &str = "forebay_watch_for_create_table";

/// The table that a query seems to be for.
#[derive(Clone, Debug)]
pub struct ExpectedTable {
    pub name: String,
    pub schema: SchemaRef,
}

/// How far the latest calls have come. A plan is known by the address of its schema.
#[derive(Default)]
enum Progress {
    #[default]
    Nowhere,
    Optimised(Weak<DFSchema>),
    NameIsFree(Weak<DFSchema>, String),
    OptimisedAgain(ExpectedTable),
}

thread_local! {
    static PROGRESS: Cell<Progress> = const { Cell::new(Progress::Nowhere) };
}

fn advance(step: impl FnOnce(Progress) -> Progress) {
    PROGRESS.set(step(PROGRESS.take()));
}

/// Step 2.
pub fn note_free_name(name: &str) {
    advance(|progress| match progress {
        Progress::Optimised(plan) => Progress::NameIsFree(plan, name.to_owned()),
        _ => Progress::Nowhere,
    });
}

/// Step 4. Every query that is planned must call it, so that the next starts afresh.
pub fn take_expected_table(query: &LogicalPlan) -> Option<ExpectedTable> {
    let Progress::OptimisedAgain(table) = PROGRESS.take() else { return None };
    let names = table.schema.fields().iter().map(|field| field.name());
    names.eq(query.schema().fields().iter().map(|field| field.name())).then_some(table)
}

/// A rule that changes nothing. As the optimiser's last it sees step 1 end, and as the analyser's first, step 3 begin.
#[derive(Debug)]
pub struct WatchForCreateTable;

impl OptimizerRule for WatchForCreateTable {
    fn name(&self) -> &str {
        RULE_NAME
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        advance(|progress| match progress {
            Progress::OptimisedAgain(_) => progress,
            _ => Progress::Optimised(Arc::downgrade(plan.schema())),
        });
        Ok(Transformed::no(plan))
    }
}

impl AnalyzerRule for WatchForCreateTable {
    fn name(&self) -> &str {
        RULE_NAME
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        advance(|progress| match progress {
            Progress::NameIsFree(known, name) if known.as_ptr() == Arc::as_ptr(plan.schema()) => {
                let schema = plan.schema().inner().clone();
                Progress::OptimisedAgain(ExpectedTable { name, schema })
            }
            _ => Progress::Nowhere,
        });
        Ok(plan)
    }
}
