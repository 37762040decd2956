//! Runs a `CREATE TABLE` statement in the place of DataFusion's session.

use crate::error::failure;
use crate::table::{ForebayTable, write_table};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::{CreateMemoryTable, DdlStatement, EmptyRelation, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use forebay::{Store, Table};
use std::{fmt::Display, sync::Arc};

/// The new table takes its name only when it has all its rows. So one that it replaces stays if that fails.
pub async fn run_statement(
    session: &SessionContext,
    store: &Store,
    statement: CreateMemoryTable,
) -> Result<DataFrame> {
    let exists = session.table_exist(statement.name.clone())?;
    if exists && (statement.if_not_exists || !statement.or_replace) {
        // DataFusion does nothing, or says what is wrong, without running the query.
        return run_on_stock(session, statement).await;
    }
    let state = session.state();
    let query = state.optimize(&statement.input)?;
    // Have DataFusion check the statement, on no rows and in a session of its own.
    let no_rows = EmptyRelation { produce_one_row: false, schema: query.schema().clone() };
    let input = Arc::new(LogicalPlan::EmptyRelation(no_rows));
    let trial = CreateMemoryTable { name: "trial".into(), input, ..statement.clone() };
    let trial_session = SessionContext::new();
    let outcome = run_on_stock(&trial_session, trial).await?;
    let definition = trial_session.table_provider("trial").await?;

    let table = empty_table(store, &statement.name, query.schema().inner().clone())?;
    write_table(&table, state.create_physical_plan(&query).await?, state.task_ctx()).await?;
    if statement.or_replace {
        session.deregister_table(statement.name.clone())?;
    }
    let table = ForebayTable::new(table).defined_as(&*definition);
    session.register_table(statement.name, Arc::new(table))?;
    Ok(DataFrame::new(state, outcome.into_unoptimized_plan()))
}

/// A table with an account of its own.
pub fn empty_table(store: &Store, name: &impl Display, schema: SchemaRef) -> Result<Table> {
    let account = store.account().child(format!("table {name}")).open().map_err(failure)?;
    store.unnamed_dataset().account(&account).table(schema).map_err(failure)
}

async fn run_on_stock(session: &SessionContext, statement: CreateMemoryTable) -> Result<DataFrame> {
    session.execute_logical_plan(LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(statement))).await
}
