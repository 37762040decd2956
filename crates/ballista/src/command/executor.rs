//! `forebay-executor`.

use super::{Network, exit_code};
use crate::Executor;
use anyhow::{Context, anyhow};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use bytesize::ByteSize;
use forebay::Store;
use forebay_datafusion::internal::partitions_within;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// A Ballista executor whose caches, operators and spill files share one memory budget.
#[derive(clap::Parser)]
#[command(name = "forebay-executor", version)]
pub struct ExecutorCommand {
    /// The scheduler, which must be running
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050", value_parser = address)]
    scheduler: (String, u16),
    /// The budget, such as 8GiB
    #[arg(long, value_name = "SIZE")]
    memory: ByteSize,
    #[command(flatten)]
    network: Network,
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
}

fn address(text: &str) -> anyhow::Result<(String, u16)> {
    let (host, port) = text.rsplit_once(':').context("it has no port")?;
    Ok((host.into(), port.parse()?))
}

impl ExecutorCommand {
    /// Serves until it is interrupted or terminated, and removes its files.
    pub fn run(self) -> ExitCode {
        let parent = match self.work_dir.clone().map_or_else(forebay::default_spill_dir, Ok) {
            Ok(parent) => parent,
            Err(error) => return exit_code(Err(anyhow!("{error}; name a folder with --work-dir"))),
        };
        let folder = tempfile::Builder::new().prefix("forebay-executor-").tempdir_in(&parent);
        let folder =
            folder.map_err(|error| anyhow!("cannot work in {}: {error}", parent.display()));
        exit_code(folder.and_then(|folder| {
            let outcome = self.network.run(self.serve(folder.path()));
            // A task that is still running may add a file while the others are removed.
            let removed = (0..10).any(|_| std::fs::remove_dir_all(&folder).is_ok());
            if self.network.attached && self.work_dir.is_some() {
                _ = std::fs::remove_dir(&parent);
            }
            outcome.and(removed.then_some(()).context("cannot remove the shuffle files"))
        }))
    }

    async fn serve(&self, folder: &Path) -> anyhow::Result<()> {
        let host = self.network.host()?;
        // Ballista must be told its ports, and binds them itself.
        let listeners = [self.network.listen(self.port)?, self.network.listen(self.grpc_port)?];
        let [port, grpc_port] = listeners.each_ref().map(|it| it.local_addr().map(|it| it.port()));
        let (port, grpc_port, memory) = (port?, grpc_port?, usize::try_from(self.memory.0)?);

        let store =
            Store::builder().executor(format!("{host}:{port}")).memory(memory).spill_dir(folder);
        let store =
            self.disk_quota.into_iter().fold(store, |it, quota| it.disk_quota(quota.0)).build()?;
        store.warnings().iter().for_each(|warning| log::warn!("{warning}"));
        let executor = match self.reserved_room {
            Some(room) => Executor::with_reserved_room(&store, room.0.try_into()?)?,
            None => Executor::new(&store),
        };
        let cores = std::thread::available_parallelism()?.get();
        let config = executor.configure(ExecutorProcessConfig {
            bind_host: self.network.literal(),
            external_host: Some(host),
            port,
            grpc_port,
            scheduler_host: self.scheduler.0.clone(),
            scheduler_port: self.scheduler.1,
            vcores: self.vcores.map_or(partitions_within(cores, memory), Into::into),
            work_dir: Some(folder.to_str().context("the folder's name is not UTF-8")?.into()),
            // A heartbeat also registers it again, with a scheduler that has restarted.
            executor_heartbeat_interval_seconds: 1,
            ..Default::default()
        });
        drop(listeners);
        let (scheduler, port) = &self.scheduler;
        start_executor_process(config.into())
            .await
            .map_err(|error| anyhow!("{error} (the scheduler is {scheduler}:{port})"))
    }
}
