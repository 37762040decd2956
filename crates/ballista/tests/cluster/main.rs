//! Caches on clusters: of real processes, and of this one where a test needs functions of its own.

mod api;
mod commands;
mod embedded;
mod fleet;
mod loss;
mod memory;
#[path = "../../examples/cluster/processes.rs"]
mod processes;
#[path = "../../../datafusion/benches/tpch/queries.rs"]
mod queries;
mod remote;
mod rows;
#[allow(dead_code)]
#[path = "../../../objects/tests/objects/server.rs"]
mod server;
mod support;
#[path = "../../../datafusion/tests/session/tables.rs"]
mod tables;
