//! Clusters of the real binaries, for the tests and the benchmark.

use crate::processes::Processes;
use ballista_core::extension::SessionConfigExt;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use forebay_ballista::ClusterExt;
use std::{path::Path, process::Command, time::Duration};
use tokio::task::JoinHandle;

pub const TABLES: [&str; 8] =
    ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"];

/// What takes so long has hung.
pub const HANG: Duration = Duration::from_secs(if cfg!(debug_assertions) { 120 } else { 300 });

pub struct Fleet {
    pub processes: Processes,
    executor_flags: Vec<String>,
    environment: Vec<(&'static str, String)>,
}

impl Fleet {
    pub async fn start(scheduler: &[&str], executor: &[&str], executors: usize) -> Self {
        Self::start_in(Vec::new(), scheduler, executor, executors).await
    }

    /// The same, with these variables set for each process.
    pub async fn start_in(
        environment: Vec<(&'static str, String)>,
        scheduler: &[&str],
        executor: &[&str],
        executors: usize,
    ) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forebay-scheduler"));
        let processes = Processes::start(command.args(scheduler).envs(environment.clone()));
        let executor_flags = executor.iter().map(|flag| flag.to_string()).collect();
        let mut fleet = Self { processes: processes.unwrap(), executor_flags, environment };
        for _ in 0..executors {
            fleet.add(0).await;
        }
        fleet
    }

    pub async fn add(&mut self, port: u16) {
        let mut executor = Command::new(env!("CARGO_BIN_EXE_forebay-executor"));
        self.processes
            .add(executor.args(&self.executor_flags).envs(self.environment.clone()), port)
            .unwrap();
        self.processes.wait_for_executors(&self.session(1, true).await).await.unwrap();
    }

    /// As `kill -9` does.
    pub fn kill(&mut self, index: usize) {
        let mut executor = self.processes.executors.remove(index);
        executor.kill().unwrap();
        executor.wait().unwrap();
    }

    pub async fn session(&self, partitions: usize, adaptive: bool) -> SessionContext {
        SessionContext::connect_with_state(&self.processes.address, state(partitions, adaptive))
            .await
            .unwrap()
    }
}

pub fn state(partitions: usize, adaptive: bool) -> SessionState {
    let config = SessionConfig::new_with_ballista().with_ballista_adaptive_query_planner(adaptive);
    SessionContext::new_with_config(config.with_target_partitions(partitions)).state()
}

/// Registers TPC-H's tables.
pub async fn register(session: SessionContext, data: &Path) -> SessionContext {
    for table in TABLES {
        let path = format!("{}/{table}.parquet", data.display());
        session.register_parquet(table, path, Default::default()).await.unwrap();
    }
    session
}

/// A frame's rows as text, in the order given.
pub async fn lines(frame: DataFrame) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    let hangs = format!("this hangs:\n{}", frame.logical_plan());
    for batch in tokio::time::timeout(HANG, frame.collect()).await.expect(&hangs)? {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            lines.push(cells.collect::<Result<Vec<_>, _>>()?.join("|"));
        }
    }
    Ok(lines)
}

/// A query's rows as text, sorted, since those that tie may come in any order.
pub async fn rows(session: &SessionContext, sql: &str) -> Result<Vec<String>> {
    let mut rows = lines(session.sql(sql).await?).await?;
    rows.sort();
    Ok(rows)
}

pub fn spawn(session: &SessionContext, sql: &str) -> JoinHandle<Result<Vec<String>>> {
    let (session, sql) = (session.clone(), sql.to_owned());
    tokio::spawn(async move { rows(&session, &sql).await })
}
