//! The command `forebay-executor`: it turns its flags into a store and an [`Executor`], and serves.
//!
//! Each run makes a folder of its own for its spill files and Ballista's shuffle files, and
//! removes that folder when it stops. So several executors can share one `--work-dir`.

use super::{CommonArgs, buckets::Buckets, exit_code};
use crate::Executor;
use anyhow::{Context, anyhow, ensure};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use bytesize::ByteSize;
use forebay::Store;
use forebay_datafusion::{RangeCache, internal::partitions_within};
use std::path::{Path, PathBuf};
use std::{process::ExitCode, sync::Arc};

/// How often to try removing the folder. A task that is still running may add a file while the
/// others are being removed, which makes that attempt fail.
const REMOVAL_ATTEMPTS: usize = 10;

/// A Ballista executor whose caches, operators and spill files share one memory budget.
#[derive(clap::Parser)]
#[command(name = "forebay-executor", version)]
pub struct ExecutorCommand {
    /// The scheduler, which must be running
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = parse_address)]
    scheduler: (String, u16),
    /// The budget, such as 8GiB
    #[arg(long, value_name = "SIZE")]
    memory: ByteSize,
    #[command(flatten)]
    common: CommonArgs,
    /// The port for Arrow Flight and for Forebay's reports; 0 takes a free one
    #[arg(long, default_value_t = 50051)]
    port: u16,
    /// The port for tasks; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 50052)]
    grpc_port: u16,
    /// How many partitions run at once [default: the cores, up to one for each 32 MiB]
    #[arg(long, value_name = "COUNT")]
    vcores: Option<std::num::NonZeroUsize>,
    /// Where spill files and Ballista's shuffle files go [default: a temporary folder on a disk]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// The most that spill files may take. Shuffle files are not counted [default: what leaves
    /// other programs room]
    #[arg(long, value_name = "SIZE")]
    disk_quota: Option<ByteSize>,
    /// Room that is kept for the job that the scheduler favours
    #[arg(long, value_name = "SIZE")]
    reserved_room: Option<ByteSize>,
    /// Where the cache of remote files stays from one run to the next [default: it goes with the process]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The most that this cache's files may take [default: a fifth of the free space, up to 32GiB; 0 with only --disk-quota]
    #[arg(long, value_name = "SIZE")]
    cache_disk: Option<ByteSize>,
    /// Do not cache remote files
    #[arg(long, conflicts_with_all = ["cache_dir", "cache_disk"])]
    no_remote_cache: bool,
}

fn parse_address(text: &str) -> anyhow::Result<(String, u16)> {
    let (host, port) = text.rsplit_once(':').context("it has no port")?;
    Ok((host.into(), port.parse()?))
}

impl ExecutorCommand {
    /// Serves until it fails, or is interrupted or terminated, and then removes its files.
    pub fn run(self) -> ExitCode {
        exit_code(self.serve_in_new_folder())
    }

    fn serve_in_new_folder(&self) -> anyhow::Result<()> {
        let parent = match &self.work_dir {
            Some(work_dir) => work_dir.clone(),
            None => forebay::default_spill_dir()
                .map_err(|error| anyhow!("{error}; name a folder with --work-dir"))?,
        };
        let folder = tempfile::Builder::new()
            .prefix("forebay-executor-")
            .tempdir_in(&parent)
            .map_err(|error| anyhow!("cannot work in {}: {error}", parent.display()))?;

        let outcome = self.common.run(self.serve(folder.path()));

        let is_removed = (0..REMOVAL_ATTEMPTS).any(|_| std::fs::remove_dir_all(&folder).is_ok());
        if self.common.attached && self.work_dir.is_some() {
            // The process that made `--work-dir` may have been killed. Removing it succeeds only
            // when it is empty, so the last executor to stop is the one that does.
            _ = std::fs::remove_dir(&parent);
        }
        outcome?;
        ensure!(is_removed, "cannot remove the shuffle files");
        Ok(())
    }

    fn open_cache(&self, store: &Store) -> forebay::Result<RangeCache> {
        let mut settings = store.keyed_cache("remote files");
        if let Some(folder) = &self.cache_dir {
            settings = settings.folder(folder);
        }
        if let Some(share) = self.cache_disk {
            settings = settings.disk(share.as_u64());
        }
        RangeCache::open(settings)
    }

    async fn serve(&self, folder: &Path) -> anyhow::Result<()> {
        let host = self.common.advertised_host()?;
        // Ballista binds its ports itself, and must be told their numbers. Binding them here first
        // turns a 0 into a free port, and reports a port that is taken before anything has started.
        let flight_listener = self.common.listen(self.port)?;
        let grpc_listener = self.common.listen(self.grpc_port)?;
        let port = flight_listener.local_addr()?.port();
        let grpc_port = grpc_listener.local_addr()?.port();

        let memory = usize::try_from(self.memory.as_u64())?;
        let mut builder =
            Store::builder().executor(format!("{host}:{port}")).memory(memory).spill_dir(folder);
        if let Some(quota) = self.disk_quota {
            builder = builder.disk_quota(quota.as_u64());
        }
        let store = builder.build()?;
        store.warnings().iter().for_each(|warning| log::warn!("{warning}"));
        let mut executor = match self.reserved_room {
            Some(room) => Executor::with_reserved_room(&store, room.as_u64().try_into()?)?,
            None => Executor::new(&store),
        };
        if self.no_remote_cache {
            executor = executor.remote_cache(None);
        } else if self.cache_dir.is_some() || self.cache_disk.is_some() {
            executor = executor.remote_cache(Some(self.open_cache(&store)?));
        }
        let buckets = Arc::<Buckets>::default();

        let (scheduler_host, scheduler_port) = &self.scheduler;
        let cores = std::thread::available_parallelism()?.get();
        let config = executor.configure(ExecutorProcessConfig {
            bind_host: self.common.bind_host(),
            external_host: Some(host),
            port,
            grpc_port,
            scheduler_host: scheduler_host.clone(),
            scheduler_port: *scheduler_port,
            vcores: self.vcores.map_or(partitions_within(cores, memory), Into::into),
            work_dir: Some(folder.to_str().context("the folder's name is not UTF-8")?.into()),
            // A heartbeat also registers the executor with a scheduler that has restarted, so a
            // short interval brings the cluster back quickly.
            executor_heartbeat_interval_seconds: 1,
            override_runtime_producer: Some(Arc::new(move |_| buckets.new_runtime())),
            ..Default::default()
        });
        // Release the ports as late as possible, since another process could take them meanwhile.
        drop((flight_listener, grpc_listener));
        start_executor_process(config.into()).await.map_err(|error| {
            anyhow!("{error} (the scheduler is {scheduler_host}:{scheduler_port})")
        })
    }
}
