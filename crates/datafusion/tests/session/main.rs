//! Sessions with Forebay installed, checked against stock DataFusion.

mod api;
mod cache;
mod changes;
mod joins;
mod memory;
mod operators;
mod spill;
mod support;
mod table;
mod tables;
mod tpch;

#[allow(dead_code)]
#[path = "../../../../tests/support/disk.rs"]
mod disk;
#[path = "../../benches/tpch/queries.rs"]
mod queries;
