//! Recognises the query of a `CREATE TABLE` statement.
//!
//! For that statement, DataFusion's session makes these calls in one task:
//!
//! 1. It optimises the query.
//! 2. It looks the new name up, and finds no table or removes the one that it finds.
//! 3. It optimises the result of step 1 again.
//! 4. It has that planned.
//!
//! Only the lookup can wait, as it does after `enable_url_table`. So the thread's own state leads from step 1 to 2 and from
//! 3 to 4, and a shared list leads from 2 to 3. The list's mutex is held only to read or change it.
//!
//! A program can make the same calls by itself. Its query then gives the right rows, but only once it has all of them, and needs
//! room for them in the store.

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, tree_node::Transformed};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::VecDeque;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use tokio::task;

const RULE_NAME: &str = "forebay_watch_for_create_table";
/// Calls that never reach step 3, such as those of a cancelled statement, are forgotten after this many later ones.
const MAX_FREE_NAMES: usize = 1024;

/// The table that a query seems to be for.
#[derive(Clone, Debug)]
pub struct ExpectedTable {
    pub name: String,
    pub schema: SchemaRef,
}

/// A task can move between threads. Code outside any task cannot.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    Task(task::Id),
    Thread(ThreadId),
}

impl Caller {
    fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

/// The result of step 1, as it passed our rule. A rule that the user added later may still change it.
pub struct OptimisedPlan {
    caller: Caller,
    /// Its address survives a rule that changes the plan below the root.
    schema: Weak<DFSchema>,
    /// This survives one that builds an equal plan, with a new schema.
    hash: u64,
}

impl OptimisedPlan {
    fn is(&self, plan: &LogicalPlan) -> bool {
        match self.schema.upgrade() {
            Some(schema) => Arc::ptr_eq(&schema, plan.schema()),
            None => self.hash == hash_of(plan),
        }
    }
}

fn hash_of(plan: &LogicalPlan) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(plan)
}

thread_local! {
    /// The latest result of the optimiser, until the thread looks a name up in vain or has a query planned.
    static OPTIMISED: Cell<Option<OptimisedPlan>> = const { Cell::new(None) };
    /// Set from step 3 to step 4.
    static EXPECTED: Cell<Option<ExpectedTable>> = const { Cell::new(None) };
}

/// The statements that are between steps 2 and 3, oldest first.
static FREE_NAMES: Mutex<VecDeque<(OptimisedPlan, String)>> = Mutex::new(VecDeque::new());

/// The start of step 2: the plan that the caller has just had optimised, if it has.
pub fn take_optimised_plan() -> Option<OptimisedPlan> {
    OPTIMISED.take().filter(|plan| plan.caller == Caller::current())
}

/// For a lookup that has found a table.
pub fn put_back_optimised_plan(plan: OptimisedPlan) {
    OPTIMISED.set(Some(plan));
}

/// The end of step 2.
pub fn note_free_name(plan: OptimisedPlan, name: &str) {
    let mut names = FREE_NAMES.lock();
    names.push_back((plan, name.to_owned()));
    if names.len() > MAX_FREE_NAMES {
        names.pop_front();
    }
}

/// Step 3: the name that the caller has found free for `plan`.
fn take_free_name(plan: &LogicalPlan) -> Option<String> {
    let caller = Caller::current();
    // Comparing plans can take long and can call the user's code, so it is done without the lock.
    let mut own = take_free_names_of(caller);
    let found = own.iter().position(|(known, _)| known.is(plan)).and_then(|at| own.remove(at));
    FREE_NAMES.lock().extend(own);
    found.map(|(_, name)| name)
}

fn take_free_names_of(caller: Caller) -> VecDeque<(OptimisedPlan, String)> {
    let mut names = FREE_NAMES.lock();
    let own;
    (own, *names) = names.drain(..).partition(|(plan, _)| plan.caller == caller);
    own
}

/// For a caller that can have no statement waiting between steps 2 and 3.
pub fn forget_free_names() {
    take_free_names_of(Caller::current());
}

/// Step 4. Every query that is planned must call it, so that the next starts afresh.
pub fn take_expected_table(query: &LogicalPlan) -> Option<ExpectedTable> {
    OPTIMISED.take();
    let table = EXPECTED.take()?;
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
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        // `PREPARE` optimises without a time, and its plan does come back, when it is executed.
        let is_prepared = config.query_execution_start_time().is_none();
        OPTIMISED.set((!is_prepared).then(|| OptimisedPlan {
            caller: Caller::current(),
            schema: Arc::downgrade(plan.schema()),
            hash: hash_of(&plan),
        }));
        Ok(Transformed::no(plan))
    }
}

impl AnalyzerRule for WatchForCreateTable {
    fn name(&self) -> &str {
        RULE_NAME
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let expected = |name| ExpectedTable { name, schema: plan.schema().inner().clone() };
        EXPECTED.set(take_free_name(&plan).map(expected));
        Ok(plan)
    }
}
