//! A small engine: sorts, aggregations and hash joins run at once beside a cached table, under one
//! budget, and check every row of their results. `docs/embedding.md` walks through it.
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

fn run(memory: usize, queries: usize, sales: Sales) -> Result<Stats> {
    let store = Store::builder().memory(memory).build()?;
    // Operators may take the rest. With this much, a scan never has to wait for them.
    let cache = store.account().child("cache").minimum(memory / 3).open()?;
    let table = sales.cache(&store, &cache)?;
    println!("{} rows are cached in {}.", sales.rows(), ByteSize(table.size().cached_bytes));

    let plans = [
        ("sort", sort::start as fn(&_, &_, _) -> _),
        ("join", join::start),
        ("aggregate", aggregate::start),
    ];
    let mut threads: [VecDeque<Query>; THREADS] = Default::default();
    for (number, (name, start)) in plans.iter().cycle().take(queries).enumerate() {
        let account = store.account().child(format!("{name}-{number}")).open()?;
        let pipeline = start(&account, &table, sales)?;
        threads[number % THREADS].push_back(Query { account, pipeline });
    }
    let outcomes = std::thread::scope(|scope| {
        threads.map(|queries| scope.spawn(|| drive(queries))).map(|thread| thread.join())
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
