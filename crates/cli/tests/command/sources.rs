//! Several paths, globs, pipes, and one file on several threads.

use std::{
    fs,
    io::Write,
    process::{Command, Output, Stdio},
};

use arrow_array::cast::AsArray;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

use crate::{
    run::{Folder, assert_stream_holds, error_line, folder, rows},
    tables::{ipc_file, orders, parquet, stream, table},
};

fn with_stdin(mut command: Command, bytes: &[u8]) -> Output {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(bytes).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn paths_come_in_their_order_and_a_globs_matches_in_that_of_their_names() {
    let file = |id: u8| format!("id\n{id}\n").into_bytes();
    let folder = folder(&[
        ("day=1/a.csv", file(1)),
        ("day=2/b.csv", file(2)),
        ("day=2/[c].csv", file(3)),
        ("_temporary/d.csv", file(4)),
    ]);
    assert_eq!(folder.csv("parts/day=2/b.csv parts/day=1"), "id,day\n2,2\n1,1\n");
    assert_eq!(folder.csv("parts/day=2/[c].csv"), "id\n3\n");
    for pattern in ["parts/*/*.csv", "parts/**/*.csv", "parts/**/*", "parts/**", "parts/day=?"] {
        assert_eq!(folder.csv(pattern), "id,day\n1,1\n3,2\n2,2\n", "{pattern}");
    }
    assert_eq!(folder.csv("parts/day=*/a.csv"), "id,day\n1,1\n");
    assert_eq!(folder.csv("parts/day=1/**"), "id\n1\n");
    assert!(folder.fails("parts parts/*.parquet").contains("no file matches parts/*.parquet"));
}

#[test]
fn every_format_can_come_through_a_pipe() {
    let folder = Folder::with_input(b"");
    let table = [orders(100)];
    for bytes in [stream(&table), parquet(&table[0], Default::default())] {
        for name in ["-", "/dev/stdin"] {
            rows(with_stdin(folder.scan(&format!("{name} --output out")), &bytes));
            assert_stream_holds(&folder.path("out"), &table);
        }
    }
    let sort = folder.command("sort", "- --format csv --by n --output - --output-format tsv");
    assert_eq!(rows(with_stdin(sort, b"n,word\n10,b\n9,a\n")), "n\tword\n9\ta\n10\tb\n");

    let message = error_line(with_stdin(folder.scan("-"), b"n,word\n10,b\n"));
    assert!(message.contains("standard input") && message.contains("--format csv"), "{message}");
}

#[test]
fn a_stream_with_no_end_marker_is_read_only_with_the_flag_that_the_message_names() {
    let table = [orders(100)];
    let whole = stream(&table);
    let unmarked = Folder::with_input(&whole[..whole.len() - 8]);
    assert!(unmarked.fails("input").contains("--no-end-marker"));
    unmarked.succeeds("input --no-end-marker --output out");
    assert_stream_holds(&unmarked.path("out"), &table);

    let cut = Folder::with_input(&whole[..whole.len() - 16]);
    assert!(cut.fails("input --no-end-marker").contains("truncated"));
}

#[test]
fn one_large_file_is_read_by_all_the_threads_and_keeps_its_order() {
    const ROWS: usize = 5003;
    let mut random = fastrand::Rng::with_seed(1);
    let text = (0..ROWS).map(|_| Some(String::from_iter((0..2600).map(|_| random.alphabetic()))));
    let all = table([("text", std::sync::Arc::new(arrow_array::StringArray::from_iter(text)))]);
    let batches = (0..ROWS).step_by(700).map(|at| all.slice(at, 700.min(ROWS - at)));
    let groups = WriterProperties::builder().set_max_row_group_row_count(Some(700));
    let lines = all.column(0).as_string::<i32>().iter().flatten();
    let csv = ["text"].into_iter().chain(lines).collect::<Vec<_>>().join("\n");

    let folder = Folder::with_input(b"");
    for (name, bytes) in [
        ("stream", stream(&batches.collect::<Vec<_>>())),
        ("one-batch", ipc_file(&all, Default::default())),
        ("groups", parquet(&all, groups.build())),
        ("text.csv", csv.into_bytes()),
    ] {
        fs::write(folder.path(name), &bytes).unwrap();
        let report =
            folder.succeeds(&format!("{name} --threads 3 --layout plain --output out --json"));
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!([&report["files"], &report["threads"]], [1, 3], "{name}");
        assert_eq!(report["input_bytes"], bytes.len());
        let arrow_bytes = report["arrow_bytes"].as_u64().unwrap() as usize;
        assert!((ROWS * 2604..ROWS * 2605).contains(&arrow_bytes), "{name}: {arrow_bytes}");
        assert_stream_holds(&folder.path("out"), std::slice::from_ref(&all));
    }
}

#[test]
fn completions_have_the_subcommands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = rows(Folder::with_input(b"").command("completions", shell).output().unwrap());
        assert!(script.contains("sort") && script.contains("no-end-marker"), "{shell}");
    }
}
