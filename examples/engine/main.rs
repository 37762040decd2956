//! A small query engine on Forebay. `docs/embedding.md` walks through it.
//!
//! Sorts, aggregations and hash joins run at once beside a cached table, all under one budget that
//! is too small for them, and each checks every row of its result.
//!
//! 1. `sales.rs` caches a table, in an account that is guaranteed a third of the budget.
//! 2. Each query gets an account, and a pipeline from `sort.rs`, `join.rs` or `aggregate.rs`.
//! 3. The queries are divided between two threads, which each run the loop in `driver.rs`.
//!
//! The threads share only the store and the table, so the engine has no lock of its own.
//!
//! `cargo run --release --example engine [-- --large]`

mod aggregate;
mod driver;
mod join;
mod sales;
mod sort;
mod tally;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Parser;
use driver::{Query, drive};
use forebay::{MIB, Stats, Store};
use sales::Sales;
use std::collections::VecDeque;

const THREADS: usize = 2;

/// Runs three queries over half a million rows in 24 MiB.
#[derive(Parser)]
struct Arguments {
    /// Run eight queries over four million rows in 128 MiB.
    #[arg(long)]
    large: bool,
}

/// Caches `sales` and runs `queries` queries over it, in a store with a budget of `memory` bytes.
fn run(memory: usize, queries: usize, sales: Sales) -> Result<Stats> {
    let store = Store::builder().memory(memory).build()?;
    // The guarantee leaves scans room to load what they read, so that they never have to wait for
    // an operator to spill. Operators may take the rest of the budget.
    let cache = store.account().child("cache").minimum(memory / 3).open()?;
    let table = sales.cache(&store, &cache)?;
    println!("{} rows are cached in {}.", sales.rows(), ByteSize(table.size().cached_bytes));

    let plans = [
        ("sort", sort::start as fn(&_, &_, _) -> _),
        ("join", join::start),
        ("aggregate", aggregate::start),
    ];
    let mut queues: [VecDeque<Query>; THREADS] = Default::default();
    for (number, (name, start)) in plans.iter().cycle().take(queries).enumerate() {
        let account = store.account().child(format!("{name}-{number}")).open()?;
        // Making a query's buffers sets their minimum aside, or fails. That is admission control.
        let pipeline = start(&account, &table, sales)?;
        queues[number % THREADS].push_back(Query { account, pipeline });
    }
    let outcomes = std::thread::scope(|scope| {
        let threads = queues.map(|queries| scope.spawn(|| drive(queries)));
        threads.map(|thread| thread.join())
    });
    for outcome in outcomes {
        for (name, peak) in outcome.expect("a driver panicked")? {
            println!("{name:<12} exact, with a peak of {}", ByteSize(peak as u64));
        }
    }

    table.free();
    let stats = store.stats();
    let [peak, limit] = [stats.peak, stats.limit].map(|bytes| ByteSize(bytes as u64));
    println!("The ledger peaked at {peak} ({} bytes), and its limit is {limit}.", stats.peak);
    ensure!(peak <= limit, "the ledger passed its limit");
    Ok(stats)
}

fn main() -> Result<()> {
    match Arguments::parse().large {
        true => run(128 * MIB, 8, Sales { customers: 1 << 21 }).map(drop),
        false => run(24 * MIB, 3, Sales { customers: 1 << 18 }).map(drop),
    }
}

#[test]
fn queries_that_outgrow_the_budget_are_exact() {
    let stats = run(12 * MIB, 3, Sales { customers: 1 << 17 }).unwrap();
    assert!(stats.disk_bytes_written > 0 && stats.peak <= 12 * MIB);
}
