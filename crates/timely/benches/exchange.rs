//! The peak resident size of an exchange of 2 GB to a stalled consumer, at a budget of 64 MiB.

#[path = "../tests/timely/stall.rs"]
mod stall;

use forebay::{MIB, Store};

fn main() {
    let store = Store::builder().memory(64 * MIB).build().unwrap();
    stall::exchange(&store, 2_000_000_000);

    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kib: f64 = line.trim_end_matches("kB").trim().parse().unwrap();
    let stats = store.stats();
    println!("every record arrived; {} MB spilled", stats.disk_bytes_written / 1_000_000);
    println!("peak charged: {:.1} MiB", stats.peak as f64 / MIB as f64);
    println!("peak resident size: {:.1} MiB (target: at most 128 MiB)", kib / 1024.0);
}
