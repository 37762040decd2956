//! The command lines of `forebay-scheduler` and `forebay-executor`.
//!
//! They are in the library, and not in `src/bin`, so that the `cluster` example can start copies
//! of itself as either process. They are no part of the API.
//!
//! This file has what the two share: the network flags, the runtime and the exit code. A doc
//! comment on a flag or a command is also its text in `--help`.

mod buckets;
mod executor;
mod scheduler;

use std::{io, net::IpAddr, process::ExitCode};

pub use executor::ExecutorCommand;
pub use scheduler::SchedulerCommand;

/// The flags that both commands have.
#[derive(clap::Args)]
struct CommonArgs {
    /// The address to listen on. Whoever can reach the ports can run queries and read files
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The name by which the others reach this process [default: the address]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Exit when standard input is closed, and then remove the work folder if it is empty
    #[arg(long, hide = true)]
    attached: bool,
}

impl CommonArgs {
    /// Returns the address to listen on, as a URL writes it: in brackets if it is IPv6.
    fn bind_host(&self) -> String {
        match self.bind {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        }
    }

    /// Returns the host that other processes are told to connect to. A wildcard address such as
    /// `0.0.0.0` cannot serve as that, so it requires `--advertise`.
    fn advertised_host(&self) -> anyhow::Result<String> {
        let is_reachable = self.advertise.is_some() || !self.bind.is_unspecified();
        anyhow::ensure!(is_reachable, "nobody can connect to {}: add --advertise HOST", self.bind);
        Ok(self.advertise.clone().unwrap_or_else(|| self.bind_host()))
    }

    fn listen(&self, port: u16) -> anyhow::Result<std::net::TcpListener> {
        let listener = std::net::TcpListener::bind((self.bind, port));
        listener.map_err(|error| {
            anyhow::anyhow!("cannot listen on {}:{port}: {error}", self.bind_host())
        })
    }

    /// Sets up logging and a Tokio runtime, and runs `work` until it ends.
    ///
    /// With `--attached` it also returns when standard input is closed. A parent that holds the
    /// other end of that pipe thus takes this process with it, however the parent ends.
    fn run(&self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        let filter = env_logger::Env::default().default_filter_or("warn,forebay_ballista=info");
        env_logger::init_from_env(filter);
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = runtime.block_on(async {
            let stdin_closed = async {
                tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await
            };
            tokio::select! {
                outcome = work => outcome,
                _ = stdin_closed, if self.attached => Ok(()),
            }
        });
        // Dropping the runtime would wait for blocking tasks, and the read of stdin may never end.
        runtime.shutdown_background();
        outcome
    }
}

/// Prints the error, if there is one, and returns the status for the process to exit with.
fn exit_code(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
