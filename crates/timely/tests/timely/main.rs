//! Forebay under real timely workers.

#[path = "../../../../tests/support/disk.rs"]
#[allow(dead_code)]
mod disk;
mod exchange;
mod operators;
mod pagerank;
mod stall;
