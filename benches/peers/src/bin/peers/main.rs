//! The measurements in Rust that `run.py` asks for. Each answer is one line of JSON.

mod hits;
mod ours;
mod spill;
#[path = "../../../../../tests/support/traces.rs"]
mod traces;
mod worker;

use anyhow::{Result, bail};
use std::path::Path;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let answer = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["size", tool, file] => worker::size(tool, Path::new(file))?,
        ["serve", file, threads] => return worker::serve(Path::new(file), threads.parse()?),
        ["rescan", file, mib] => ours::rescan(Path::new(file), mib.parse()?)?,
        ["hits"] => hits::measure()?,
        ["spill", tool] => spill::measure(tool)?,
        _ => bail!(
            "usage: size TOOL FILE | serve FILE THREADS | rescan FILE MIB | hits | spill TOOL"
        ),
    };
    println!("{answer}");
    Ok(())
}
