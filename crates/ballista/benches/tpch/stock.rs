//! Ballista as it is published, for the benchmark to compare with.
//!
//! The benchmark starts copies of itself, which run this in place of Forebay's two binaries. So it
//! takes the flags that `Processes` gives those, and prints the scheduler's address as they do.

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use ballista_scheduler::{cluster::BallistaCluster, config::SchedulerConfig};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use std::{env, io};
use tokio::net::TcpListener;

/// Returns the argument that follows `name` on the command line.
fn flag(name: &str) -> String {
    env::args().skip_while(|argument| argument != name).nth(1).expect("`Processes` gives it")
}

/// Runs a scheduler if `role` is "scheduler", and otherwise an executor.
pub async fn serve(role: &str) -> anyhow::Result<()> {
    // Exit when the parent closes standard input, as `--attached` asks.
    std::thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0)
    });
    let ports = [TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?];
    let (port, grpc_port) = (ports[0].local_addr()?.port(), ports[1].local_addr()?.port());
    if role == "scheduler" {
        println!("listening on 127.0.0.1:{port}");
        let config = SchedulerConfig::default().with_hostname("127.0.0.1").with_port(port);
        let cluster = BallistaCluster::new_from_config(&config).await?;
        let server =
            create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config.into()).await?;
        let [listener, _] = ports;
        return Ok(start_grpc_service_with_listener(listener, server).await?);
    }
    // An executor binds its ports itself. They were bound here only to find two that are free.
    drop(ports);
    let config = ExecutorProcessConfig {
        port,
        grpc_port,
        scheduler_host: "127.0.0.1".into(),
        scheduler_port: flag("--scheduler").trim_start_matches("127.0.0.1:").parse()?,
        vcores: super::VCORES,
        work_dir: Some(flag("--work-dir")),
        ..Default::default()
    };
    Ok(start_executor_process(config.into()).await?)
}
