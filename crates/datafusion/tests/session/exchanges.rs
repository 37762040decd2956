//! Exchanges that spill end, with their rows or with an error.

use crate::support::*;
use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::{Partitioning, collect, repartition::RepartitionExec};
use datafusion::prelude::SessionContext;
use forebay::Store;
use std::{sync::Arc, time::Duration};

/// Long enough that reaching it means a hang.
const FOREVER: Duration = Duration::from_secs(60);
const INPUTS: usize = 4;
const BATCHES: usize = 40;
const BATCH_ROWS: usize = 4096;

/// A session in which an exchange is granted nothing.
async fn crowded(store: &Store) -> SessionContext {
    let session = session(store).await;
    run(&session, "SET datafusion.execution.batch_size = 1024").await;
    let ids = Arc::new(Int64Array::from_iter_values(0..BATCH_ROWS as i64));
    let batch = RecordBatch::try_from_iter([("id", ids as _)]).unwrap();
    let table = MemTable::try_new(batch.schema(), vec![vec![batch; BATCHES]; INPUTS]).unwrap();
    session.register_table("t", Arc::new(table)).unwrap();

    run(&session, "SET datafusion.runtime.memory_limit = '1K'").await;
    session
}

/// The number of rows that come through a hash exchange from several inputs at once.
async fn exchange(session: &SessionContext) -> Result<usize> {
    let state = session.state();
    let scan = session.table_provider("t").await?.scan(&state, None, &[], None).await?;
    let by_id = Partitioning::Hash(vec![Arc::new(Column::new("id", 0))], 2);
    let exchange = Arc::new(RepartitionExec::try_new(scan, by_id)?);
    // The other rules would remove an exchange that nothing needs.
    let our_rule = state.physical_optimizers().last().unwrap();
    let plan = our_rule.optimize(exchange, state.config_options())?;

    let rows = tokio::time::timeout(FOREVER, collect(plan.clone(), session.task_ctx())).await;
    let rows = rows.expect("the exchange hangs")?;
    assert!(plan.metrics().unwrap().spill_count() > Some(0));
    Ok(rows.iter().map(RecordBatch::num_rows).sum())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn inputs_that_spill_at_the_same_moment_do_not_deadlock() {
    let store = store(64);
    let session = crowded(&store).await;
    for _ in 0..10 {
        assert_eq!(exchange(&session).await.unwrap(), INPUTS * BATCHES * BATCH_ROWS);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn an_input_whose_spill_fails_does_not_leave_the_reader_waiting() {
    let store = store(64);
    let session = crowded(&store).await;
    // Several files fit at once, so some writes succeed around the first that fails.
    run(&session, "SET datafusion.runtime.max_temp_directory_size = '20K'").await;
    for _ in 0..20 {
        let error = exchange(&session).await.unwrap_err();
        assert!(exhausted(&error).contains("max_temp_directory_size"), "{error}");
    }
}
