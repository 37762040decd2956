//! A scheduler and executors, as child processes on free loopback ports.

use anyhow::{Context, bail, ensure};
use datafusion::prelude::SessionContext;
use forebay_ballista::ClusterExt;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Each child exits when its input is closed, so none outlives this process, however that ends.
pub struct Processes {
    /// The scheduler's.
    pub address: String,
    pub executors: Vec<Child>,
    pub scheduler: Child,
    folder: tempfile::TempDir,
}

fn spawn(command: &mut Command) -> anyhow::Result<Child> {
    if std::env::var_os("RUST_LOG").is_none() {
        command.env("RUST_LOG", "off");
    }
    Ok(command.arg("--attached").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?)
}

impl Processes {
    /// Starts a scheduler, with no executors.
    pub fn start(scheduler: &mut Command) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("forebay-cluster-")
            .tempdir_in(forebay::default_spill_dir()?)?;
        let (mut scheduler, mut line) = (spawn(scheduler.arg("--port=0"))?, String::new());
        BufReader::new(scheduler.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        let address =
            line.trim().strip_prefix("listening on ").context("the scheduler did not start")?;
        Ok(Self { address: address.into(), executors: Vec::new(), scheduler, folder })
    }

    /// Starts an executor, whose Flight port is `port` or with 0 a free one.
    pub fn add(&mut self, executor: &mut Command, port: u16) -> anyhow::Result<()> {
        executor.args(["--scheduler", &self.address, "--grpc-port=0", &format!("--port={port}")]);
        self.executors.push(spawn(executor.arg("--work-dir").arg(self.folder.path()))?);
        Ok(())
    }

    /// Waits until the scheduler's view has as many executors as there are.
    pub async fn joined(&mut self, session: &SessionContext) -> anyhow::Result<()> {
        let start = Instant::now();
        while session.cluster_status().await?.memory.workers.len() != self.executors.len() {
            for executor in &mut self.executors {
                if let Some(status) = executor.try_wait()? {
                    bail!("an executor did not start ({status})");
                }
            }
            ensure!(
                start.elapsed().as_secs() < 120,
                "the executors have not joined in two minutes"
            );
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.executors.iter_mut().for_each(|executor| drop(executor.stdin.take()));
        // Waiting closes a child's input first.
        self.executors.iter_mut().chain([&mut self.scheduler]).for_each(|child| drop(child.wait()));
    }
}
