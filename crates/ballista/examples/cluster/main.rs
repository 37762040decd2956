//! Runs SQL over a folder of Parquet files, cached on a cluster of processes on this machine.
//!
//! It starts a scheduler and executors on loopback, waits for them to find each other, caches the
//! tables that the query uses, and runs the query. The processes and their files go when it ends.
//!
//! ```sh
//! cargo run --release -p forebay-ballista --example cluster -- \
//!     --data DIR --executors 2 --memory 256MiB "SELECT count(*) FROM orders"
//! ```

#[path = "../../../datafusion/examples/sql/folder.rs"]
mod folder;
#[path = "../../../datafusion/examples/sql/output.rs"]
mod output;
mod processes;

use anyhow::bail;
use ballista_core::extension::SessionConfigExt;
use clap::Parser;
use datafusion::prelude::{SessionConfig, SessionContext};
use forebay_ballista::ClusterExt;
use forebay_ballista::command::{ExecutorCommand, SchedulerCommand};
use processes::Processes;
use std::process::{Command, ExitCode};
use std::{env, path::PathBuf};
use tokio::signal::unix::{SignalKind, signal};

/// The variable that makes this program a scheduler or an executor. `cargo run` does not build the
/// crate's two binaries, so the example starts copies of itself in their place.
const ROLE: &str = "FOREBAY_CLUSTER_ROLE";

/// About how much of an executor's budget each running partition needs.
const BYTES_PER_VCORE: u64 = 32 << 20;

/// Runs SQL over a folder of Parquet files, cached on a cluster of processes on this machine.
#[derive(Parser)]
struct Args {
    /// A folder in which each NAME.parquet is the table NAME
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// How many executors to start
    #[arg(long, value_name = "COUNT", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=64))]
    executors: u16,
    /// Each executor's budget for cached tables, operators and spill files, such as 256MiB
    #[arg(long, value_name = "SIZE")]
    memory: bytesize::ByteSize,
    /// Write the result as an Arrow IPC stream, and do not print it
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// One statement or several. With --output, the last result is the one kept
    query: String,
}

fn main() -> ExitCode {
    match env::var(ROLE).as_deref() {
        Ok("scheduler") => SchedulerCommand::parse().run(),
        Ok("executor") => ExecutorCommand::parse().run(),
        _ => output::exit_code(until_stopped(Args::parse())),
    }
}

/// Runs the query until it ends or a signal comes. A signal drops the future, and with it the
/// cluster, so its processes and files are removed then too.
#[tokio::main]
async fn until_stopped(args: Args) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = run(args) => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(args: Args) -> anyhow::Result<()> {
    let script = folder::Script::new(&args.query, &args.data)?;
    let program = env::current_exe()?;
    let executors = usize::from(args.executors);
    // The executors share this machine's cores, and each uses no more than its budget can feed.
    let cores_each = std::thread::available_parallelism()?.get() / executors;
    let vcores = cores_each.min((args.memory.as_u64() / BYTES_PER_VCORE).try_into()?).max(1);

    let mut cluster = Processes::start(Command::new(&program).env(ROLE, "scheduler"))?;
    for _ in 0..executors {
        let flags = [format!("--memory={}", args.memory.as_u64()), format!("--vcores={vcores}")];
        let any_port = 0;
        cluster.add(Command::new(&program).env(ROLE, "executor").args(flags), any_port)?;
    }
    let config = SessionConfig::new_with_ballista().with_target_partitions(executors * vcores);
    let state = SessionContext::new_with_config(config).state();
    let session = SessionContext::connect_with_state(&cluster.address, state).await?;
    cluster.wait_for_executors(&session).await?;

    let cache = async |name| session.cache_table(name).await?.fill(&session).await;
    script.run(&session, args.output.as_deref(), cache).await
}
