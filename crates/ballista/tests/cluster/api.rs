//! Programs that follow the user docs. A change that breaks one needs an upgrade step in CHANGELOG.md.

use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use forebay::{MIB, Store, Ticket, cluster::Policy, cluster::Summary};
use forebay_ballista::*;
use std::{process::Command, time::Duration};

// These need only compile: the other tests run each call on a cluster.
const _: fn(&Store) -> [ExecutorProcessConfig; 2] = |store| {
    [Executor::new(store), Executor::with_reserved_room(store, MIB).unwrap()]
        .map(|executor| executor.configure(ExecutorProcessConfig::default()))
};

fn _scheduler(listener: tokio::net::TcpListener) -> impl Future<Output = impl Sized> + Send {
    let mut scheduler = Scheduler::new(SchedulerConfig::default())
        .memory_policy(Policy::default())
        .cache_lease(Duration::from_secs(60));
    let _: &mut SchedulerConfig = scheduler.config_mut();
    scheduler.serve(listener)
}

async fn _client(address: &str) -> Result<()> {
    let state = SessionContext::connect(address).await?.state();
    let session = SessionContext::connect_with_state(address, state).await?;
    let cache: ClusterCache = session.cache_table("t").await?;
    cache.fill(&session).await.and(cache.clear().await)?;
    let frame = session.read_table(std::sync::Arc::new(cache.clone()))?;
    let _: [bool; 2] = [session.uncache(&frame).await?, session.uncache_table("t").await?];

    let ClusterStatus { memory, caches, partitions, reads, refused_reads, .. } =
        session.cluster_status().await?;
    let _: (Summary, usize, u64, u64) = (memory, partitions, reads, refused_reads);
    let CacheStatus { name, rows, tickets, .. } = &caches[0];
    let _: (&String, &u64, &Vec<Ticket>) = (name, rows, tickets);
    Ok(())
}

/// Flags are parsed in order, so one that is unknown fails before the help is printed.
#[test]
fn the_binaries_keep_their_flags() {
    let scheduler = "--query-limit=1GiB --favour-largest --executor-timeout=30 --cache-lease=60";
    let victims = ["nobody", "largest", "largest-on-blocked"];
    let victims = victims.map(|victim| format!("{scheduler} --victim={victim}"));
    let executor = "--scheduler=127.0.0.1:1 --memory=1GiB --grpc-port=0 --vcores=1 --work-dir=. \
                    --disk-quota=1GiB --reserved-room=1MiB";
    let cases = victims.iter().map(|flags| (env!("CARGO_BIN_EXE_forebay-scheduler"), &flags[..]));
    for (program, flags) in cases.chain([(env!("CARGO_BIN_EXE_forebay-executor"), executor)]) {
        let status = |last| {
            let shared = ["--bind=127.0.0.1", "--advertise=localhost", "--port=0", last];
            Command::new(program)
                .args(flags.split(' '))
                .args(shared)
                .output()
                .unwrap()
                .status
                .code()
        };
        assert_eq!([status("--help"), status("--unknown")], [Some(0), Some(2)], "{flags}");
    }
}
