//! Sessions with Forebay installed, checked against stock DataFusion.

mod aggregates;
mod api;
mod cache;
mod changes;
mod company;
mod create_table;
mod encodings;
mod exchanges;
mod fields;
mod file_reads;
mod file_writes;
mod hand_off;
mod joins;
mod large_row_groups;
mod memory;
mod narrow_dictionaries;
mod operators;
mod passes;
mod remote;
mod snapshots;
mod spill;
mod state;
mod stock_faults;
mod support;
mod table;
mod tables;
mod tpcds;
mod tpch;
mod windows;
mod writes;

#[allow(dead_code)]
#[path = "../../../../tests/support/disk.rs"]
mod disk;
#[path = "../../benches/tpch/queries.rs"]
mod queries;
#[allow(dead_code)]
#[path = "../../../objects/tests/objects/server.rs"]
mod server;
