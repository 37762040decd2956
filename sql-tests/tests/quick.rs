//! The files of DataFusion's that are quick, and reach the most of Forebay.

use std::process::Command;

const FILES: &[&str] = &[
    "count_star_rule.slt",
    "cte.slt",
    "delete.slt",
    "dictionary.slt",
    "dml_delete.slt",
    "dml_update.slt",
    "file_row_index.slt",
    "insert.slt",
    "nested_loop_join_spill.slt",
    "null_aware_anti_join.slt",
    "order.slt",
    "prepare.slt",
    "set_variable.slt",
    "sort_merge_join.slt",
    "subquery.slt",
    "truncate.slt",
];

#[test]
fn what_passes_on_stock_passes_with_forebay() {
    let output =
        Command::new(env!("CARGO_BIN_EXE_forebay-sql-tests")).args(FILES).output().unwrap();
    let [report, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{report}\n{errors}");
    assert!(!report.contains("SKIPPED") && !report.contains(" 0 "), "{report}");
}
