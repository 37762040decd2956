//! A scheduler and executors, as child processes on free loopback ports.
//!
//! Each child is started with `--attached`, which makes it exit when its standard input is closed.
//! This process holds the other end of each pipe, so no child outlives it, even if it is killed.
//! The crate's tests and its benchmark use this file too.

use anyhow::{Context, bail, ensure};
use datafusion::prelude::SessionContext;
use forebay_ballista::ClusterExt;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// A running cluster. Dropping it stops the processes, and waits for them.
pub struct Processes {
    /// The scheduler's address, as `HOST:PORT`.
    pub address: String,
    pub executors: Vec<Child>,
    pub scheduler: Child,
    /// The executors' `--work-dir`.
    folder: tempfile::TempDir,
}

/// Starts an attached child, which logs nothing unless `RUST_LOG` is set.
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
        let mut scheduler = spawn(scheduler.arg("--port=0"))?;
        // The scheduler prints the port that it took as its first line.
        let mut line = String::new();
        BufReader::new(scheduler.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        let address =
            line.trim().strip_prefix("listening on ").context("the scheduler did not start")?;
        Ok(Self { address: address.into(), executors: Vec::new(), scheduler, folder })
    }

    /// Starts an executor. Its Flight port is `port`, or a free one if that is 0.
    pub fn add(&mut self, executor: &mut Command, port: u16) -> anyhow::Result<()> {
        executor.args(["--scheduler", &self.address, "--grpc-port=0", &format!("--port={port}")]);
        self.executors.push(spawn(executor.arg("--work-dir").arg(self.folder.path()))?);
        Ok(())
    }

    /// Waits until the scheduler knows as many executors as are running. Fails if one has exited,
    /// or after two minutes.
    pub async fn wait_for_executors(&mut self, session: &SessionContext) -> anyhow::Result<()> {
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
        // Let all the executors shut down at once, while their scheduler still answers.
        self.executors.iter_mut().for_each(|executor| drop(executor.stdin.take()));
        // `wait` closes a child's input first, which is what stops the scheduler.
        self.executors.iter_mut().chain([&mut self.scheduler]).for_each(|child| drop(child.wait()));
    }
}
