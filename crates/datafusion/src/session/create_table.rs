//! `CREATE TABLE`, with the rows in the store.
//!
//! DataFusion's session runs that statement itself, and collects the rows on the heap. No extension point
//! can tell its query from any other, so the statement has to be taken before the session sees it.

use crate::error::failure;
use crate::table::{ForebayTable, write_table};
use datafusion::error::Result;
use datafusion::logical_expr::{CreateMemoryTable, DdlStatement, EmptyRelation, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use forebay::Store;
use std::sync::Arc;

/// The new table takes its name only when it has all its rows. So one that it replaces stays if that fails.
pub async fn create_table(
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
    let outcome = run_on_stock(&SessionContext::new(), trial).await?;

    let account =
        store.account().child(format!("table {}", statement.name)).open().map_err(failure)?;
    let table = store.unnamed_dataset().account(&account).table(query.schema().inner().clone());
    let table = table.map_err(failure)?;
    write_table(&table, state.create_physical_plan(&query).await?, state.task_ctx()).await?;
    if statement.or_replace {
        session.deregister_table(statement.name.clone())?;
    }
    let table = ForebayTable::new(table).with_definition(&statement);
    session.register_table(statement.name, Arc::new(table))?;
    Ok(DataFrame::new(state, outcome.into_unoptimized_plan()))
}

async fn run_on_stock(session: &SessionContext, statement: CreateMemoryTable) -> Result<DataFrame> {
    session.execute_logical_plan(LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(statement))).await
}
