//! The command `forebay-scheduler`: it turns its flags into a [`Scheduler`], and serves.

use super::{CommonArgs, buckets::Buckets, exit_code};
use crate::Scheduler;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::config::SchedulerConfig;
use bytesize::ByteSize;
use datafusion::execution::SessionStateBuilder;
use forebay::cluster::{Policy, Victim};
use std::{process::ExitCode, sync::Arc, time::Duration};

/// A Ballista scheduler that keeps caches on its executors, and watches their memory.
#[derive(clap::Parser)]
#[command(name = "forebay-scheduler", version)]
pub struct SchedulerCommand {
    #[command(flatten)]
    common: CommonArgs,
    /// The port for clients and executors; 0 takes a free one
    #[arg(long, default_value_t = 50050)]
    port: u16,
    /// The most that one job may hold on all executors together, such as 20GiB
    #[arg(long, value_name = "SIZE")]
    query_limit: Option<ByteSize>,
    /// The job to cancel when executors stay out of memory
    #[arg(long, value_enum, default_value = "largest-on-blocked")]
    victim: VictimArg,
    /// Before that, give the largest job the executors' reserved room
    #[arg(long)]
    favour_largest: bool,
    /// How long an executor may be silent, and a job may wait in a cluster that has none
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..=86_400))]
    executor_timeout: u64,
    /// How long a cache outlives its client, which renews it every 10 seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = clap::value_parser!(u64).range(15..))]
    cache_lease: u64,
}

/// The values of `--victim`. It mirrors [`Victim`], since the core crate does not depend on clap.
#[derive(Clone, Copy, clap::ValueEnum)]
enum VictimArg {
    Nobody,
    Largest,
    LargestOnBlocked,
}

impl SchedulerCommand {
    /// Prints the address that it listens on, and serves until it fails or is stopped.
    pub fn run(self) -> ExitCode {
        exit_code(self.common.run(self.serve()))
    }

    async fn serve(&self) -> anyhow::Result<()> {
        let host = self.common.advertised_host()?;
        let listener = self.common.listen(self.port)?;
        // Tokio requires this of a listener that it takes over.
        listener.set_nonblocking(true)?;
        // A parent that passed `--port=0` reads the port from this line.
        println!("listening on {host}:{}", listener.local_addr()?.port());
        let buckets = Arc::<Buckets>::default();
        let config = SchedulerConfig {
            external_host: host,
            executor_timeout_seconds: self.executor_timeout,
            no_executors_grace_period_seconds: self.executor_timeout,
            expire_dead_executor_interval_seconds: 1,
            override_session_builder: Some(Arc::new(move |config| {
                let state =
                    SessionStateBuilder::new_from_existing(default_session_builder(config)?);
                Ok(state.with_runtime_env(buckets.new_runtime()?).build())
            })),
            ..Default::default()
        };
        let victim = match self.victim {
            VictimArg::Nobody => Victim::Nobody,
            VictimArg::Largest => Victim::Largest,
            VictimArg::LargestOnBlocked => Victim::LargestOnBlocked,
        };
        let mut policy = Policy::default().favour_largest(self.favour_largest).victim(victim);
        if let Some(limit) = self.query_limit {
            policy = policy.query_limit(limit.as_u64());
        }
        let scheduler = Scheduler::new(config)
            .memory_policy(policy)
            .cache_lease(Duration::from_secs(self.cache_lease));
        Ok(scheduler.serve(listener.try_into()?).await?)
    }
}
