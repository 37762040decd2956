//! The files of DataFusion's that are quick, and reach the most of Forebay.

use std::process::Command;

const FILES: [&str; 2] = ["joins.slt", "subquery.slt"];

#[test]
fn what_passes_on_stock_passes_with_forebay() {
    let output =
        Command::new(env!("CARGO_BIN_EXE_forebay-sql-tests")).args(FILES).output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{report}\n{errors}");
    assert!(!report.contains("SKIPPED") && !report.contains(" 0 "), "{report}");
}
