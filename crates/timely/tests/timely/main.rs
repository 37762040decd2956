//! Forebay under real timely workers.

mod api;
#[path = "../../../../tests/support/disk.rs"]
#[allow(dead_code)]
mod disk;
mod exchange;
mod loopback;
mod operators;
mod pagerank;
mod stall;
