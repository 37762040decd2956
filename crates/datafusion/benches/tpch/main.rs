//! The 22 TPC-H queries with ample memory: our cache beside DataFusion's own and Parquet files.
//!
//! ```sh
//! cargo bench -p forebay-datafusion --bench tpch -- DATA
//! ```
//!
//! `DATA` holds the output of `tpchgen-cli parquet`. With `--queries` instead, it prints the
//! queries and their official answers as JSON, for `limits.py`.

mod queries;

use anyhow::{Context, ensure};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::prelude::SessionContext;
use forebay::{GIB, Store};
use forebay_datafusion::SessionExt;
use std::{collections::BTreeSet, time::Instant};

const TABLES: [&str; 8] =
    ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"];
const ROUNDS: usize = 9;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let argument = std::env::args().skip(1).find(|argument| argument != "--bench");
    let data = argument.context("name the folder of TPC-H's Parquet files")?;
    if data == "--queries" {
        let answer = |number| tpchgen::q_and_a::answers_sf1::answer(number as i32);
        let all: Vec<_> = (1..=22).map(|number| (queries::tpch(number), answer(number))).collect();
        return Ok(serde_json::to_writer(std::io::stdout(), &all)?);
    }

    let store = Store::builder().memory(8 * GIB).build()?;
    let [ours, theirs, files, uncached] = [(); 4].map(|()| SessionContext::new());
    let (ours, uncached) = (ours.with_forebay(&store)?, uncached.with_forebay(&store)?);
    for table in TABLES {
        for session in [&ours, &files, &uncached] {
            session
                .register_parquet(table, format!("{data}/{table}.parquet"), Default::default())
                .await?;
        }
        ours.cache_table(table).await?.fill(&ours.state()).await?;
        theirs.register_table(table, files.table(table).await?.cache().await?.into_view())?;
    }
    println!("All eight tables take {:.1} MB.\n", store.stats().used as f64 / 1e6);

    println!(
        "| Query | Forebay, ms | `cache()`, ms | Parquet, ms | Forebay on Parquet, ms |\n|---|--:|--:|--:|--:|"
    );
    // The sums of the logarithms of our speed-ups, over `cache()` and over Parquet, and of the latter with no cache.
    let mut log_speedups = [0.; 3];
    for number in 1..=22 {
        let sql = queries::tpch(number);
        let mut times = [[0.; ROUNDS]; 4];
        let mut answers = Vec::new();
        for round in 0..ROUNDS {
            for (session, times) in [&ours, &theirs, &files, &uncached].into_iter().zip(&mut times)
            {
                let start = Instant::now();
                let rows = session.sql(&sql).await?.collect().await?;
                times[round] = start.elapsed().as_secs_f64() * 1e3;
                // Rows that tie may come in any order.
                let table = pretty_format_batches(&rows)?.to_string();
                answers.push(table.lines().map(str::to_owned).collect::<BTreeSet<_>>());
            }
        }
        ensure!(answers.iter().all(|it| *it == answers[0]), "the sessions disagree on Q{number}");
        let [forebay, cache, parquet, uncached] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("| Q{number} | {forebay:.0} | {cache:.0} | {parquet:.0} | {uncached:.0} |");
        let speedups = [cache / forebay, parquet / forebay, parquet / uncached];
        log_speedups.iter_mut().zip(speedups).for_each(|(sum, speedup)| *sum += speedup.ln());
    }
    let [cache, parquet, uncached] = log_speedups.map(|sum| (sum / 22.).exp());
    println!(
        "\nGeometric mean: {cache:.2} times the speed of `cache()`, and {parquet:.2} times Parquet's. \
         With no cache, {uncached:.2} times."
    );
    Ok(())
}
