//! `forebay sort`.

use std::{fs, process::Output, sync::Arc};

use arrow_array::{
    Array, DictionaryArray, Float64Array, Int32Array, RecordBatch, StringArray, UInt32Array,
    cast::AsArray,
};
use arrow_ipc::reader::StreamReader;
use arrow_schema::{Field, Schema};
use arrow_select::take::take_record_batch;

use crate::{
    run::{Folder, assert_stream_holds, error_line},
    tables::{compressed, ipc_file, orders, parquet, stream, table, wide_rows},
};

fn sort(folder: &Folder, arguments: &str) -> Output {
    folder.command("sort", &format!("input --output out {arguments}")).output().unwrap()
}

/// Checks that the output is `input` sorted stably by `key`, and returns the report.
#[track_caller]
fn assert_sorts<K: Ord>(
    folder: &Folder,
    arguments: &str,
    input: &RecordBatch,
    key: impl Fn(usize) -> K,
) -> String {
    let run = sort(folder, arguments);
    assert!(run.status.success() && run.stderr.is_empty(), "{run:?}");
    let mut order: Vec<_> = (0..input.num_rows() as u32).collect();
    order.sort_by_key(|&row| key(row as usize));
    let expected = take_record_batch(input, &UInt32Array::from(order)).unwrap();
    assert_stream_holds(&folder.path("out"), &[expected]);
    String::from_utf8(run.stdout).unwrap()
}

#[test]
fn ties_keep_their_order_and_nulls_go_last_from_every_format() {
    let input = orders(5000);
    for bytes in [
        parquet(&input, Default::default()),
        stream(&[input.slice(0, 1000), input.slice(1000, 4000)]),
        ipc_file(&input, compressed(None)),
    ] {
        // `urgent` is null in every eleventh row, and true where `state` is its least, "open".
        let key = |row| (row % 11 == 0, row % 3);
        let folder = Folder::with_input(&bytes);
        let report = assert_sorts(&folder, "--by urgent:desc,state", &input, key);
        assert!(report.contains("Rows   5,000"), "{report}");
    }
}

#[test]
fn a_file_larger_than_the_budget_spills_and_is_reported() {
    let input = wide_rows(2500);
    let folder = Folder::with_input(&stream(std::slice::from_ref(&input)));
    let key = |row| input.column(0).as_string::<i32>().value(row);
    let report = assert_sorts(&folder, "--by text --memory 4MiB --spill-dir . --json", &input, key);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let figure = |name: &str| report[name].as_u64().unwrap();
    assert_eq!((figure("rows"), figure("budget_bytes")), (2500, 4 << 20));
    assert!(figure("peak_bytes") <= 4 << 20 && figure("disk_bytes_written") > 0, "{report}");
    assert_eq!(folder.names(), ["input", "out"]);
}

#[test]
fn a_name_may_look_like_a_direction() {
    let input = table([("a:desc", Arc::new(Int32Array::from(vec![1, 2, 3])))]);
    let folder = Folder::with_input(&stream(std::slice::from_ref(&input)));
    assert_sorts(&folder, "--by a:desc", &input, |row| row);
    assert_sorts(&folder, "--by a:desc:desc", &input, std::cmp::Reverse);
}

#[test]
fn no_rows_give_an_empty_stream() {
    assert_sorts(&Folder::with_input(&stream(&[orders(0)])), "--by id", &orders(0), |row| row);
}

#[test]
fn a_failure_names_its_cause_and_keeps_the_existing_file() {
    let bytes = stream(&[orders(100), orders(100)]);
    let huge = table([("id", Arc::new(arrow_array::StringArray::from(vec!["x".repeat(1 << 20)])))]);
    for (input, arguments, cause) in [
        (&bytes[..], "--by absent", "cannot sort by \"absent\": there is no such column"),
        (&bytes[..], "--by id:down", "cannot sort by \"id:down\""),
        (&bytes[..bytes.len() - 100], "--by id", "could not read input"),
        (&stream(&[huge])[..], "--by id --memory 4MiB", "too large to sort"),
    ] {
        let folder = Folder::with_input(input);
        fs::write(folder.path("out"), "precious").unwrap();
        let message = error_line(sort(&folder, arguments));
        assert!(message.contains(cause), "{message}");
        assert_eq!(fs::read(folder.path("out")).unwrap(), b"precious");
        assert_eq!(folder.names(), ["input", "out"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_spill_folder_in_memory_gets_a_warning() {
    let folder = Folder::with_input(b"");
    let run = folder.command("sort", "input --by a --output out --spill-dir /dev/shm").output();
    assert!(
        String::from_utf8(run.unwrap().stderr).unwrap().starts_with("warning: the spill file in")
    );
}

#[test]
fn zeros_tie_and_nans_go_after_every_number() {
    let values = vec![f64::NAN, 0., -f64::NAN, -0., f64::INFINITY, -1.];
    let ranks = [3, 1, 3, 1, 2, 0];
    let input = table([("x", Arc::new(Float64Array::from(values)))]);
    let folder = Folder::with_input(&stream(std::slice::from_ref(&input)));
    assert_sorts(&folder, "--by x", &input, |row| ranks[row]);
}

#[test]
fn an_ordered_dictionary_keeps_its_order_and_its_unused_values() {
    let levels = StringArray::from(vec!["low", "medium", "high"]);
    let column = DictionaryArray::new(Int32Array::from(vec![0, 2, 0]), Arc::new(levels.clone()));
    let field = Field::new("level", column.data_type().clone(), true).with_dict_is_ordered(true);
    let input = RecordBatch::try_new(Schema::new(vec![field]).into(), vec![Arc::new(column)]);
    let folder = Folder::with_input(&stream(&[input.unwrap()]));
    assert!(sort(&folder, "--by level").status.success());

    let output = fs::File::open(folder.path("out")).unwrap();
    let sorted = StreamReader::try_new(output, None).unwrap().next().unwrap().unwrap();
    assert_eq!(sorted.schema().field(0).dict_is_ordered(), Some(true));
    assert_eq!(sorted["level"].as_any_dictionary().values().as_string::<i32>(), &levels);
}

#[test]
fn a_dictionary_from_parquet_is_marked_as_ordered_only_if_the_file_kept_its_order() {
    let levels = Arc::new(StringArray::from(vec!["low", "high"]));
    // This writer lists each row group's values in order of first use. Where that is their true
    // order, it writes what Arrow C++ would.
    for (writer, keys, is_ordered) in
        [("parquet-rs", [1, 0, 0, 1], false), ("parquet-cpp-arrow", [0, 1, 0, 1], true)]
    {
        let column = DictionaryArray::new(Int32Array::from(keys.to_vec()), levels.clone());
        let field =
            Field::new("level", column.data_type().clone(), true).with_dict_is_ordered(true);
        let input = RecordBatch::try_new(Schema::new(vec![field]).into(), vec![Arc::new(column)]);
        let settings = parquet::file::properties::WriterProperties::builder()
            .set_created_by(writer.into())
            .set_max_row_group_row_count(Some(2));
        let folder = Folder::with_input(&parquet(&input.unwrap(), settings.build()));
        assert!(sort(&folder, "--by level").status.success());

        let output = fs::File::open(folder.path("out")).unwrap();
        let sorted = StreamReader::try_new(output, None).unwrap().next().unwrap().unwrap();
        assert_eq!(
            (sorted.num_rows(), sorted.schema().field(0).dict_is_ordered()),
            (4, Some(is_ordered))
        );
        let values = sorted["level"].as_any_dictionary().values().as_string::<i32>();
        assert!(!is_ordered || values == &*levels);
    }
}

#[test]
fn a_file_that_several_sorters_share_keeps_its_ties_in_order() {
    let text = |row: usize| format!("{row:03000}");
    let input = table([
        ("key", Arc::new(Int32Array::from_iter_values((0..3000).map(|row| row % 7)))),
        ("text", Arc::new(StringArray::from_iter_values((0..3000).map(text)))),
    ]);
    let folder = Folder::with_input(&stream(std::slice::from_ref(&input)));
    assert_sorts(&folder, "--by key", &input, |row| row % 7);
}

#[test]
fn rows_too_large_for_several_sorters_are_sorted_by_one() {
    let texts = ["d", "c", "b", "a"].map(|letter| letter.repeat(15 << 20));
    let input = table([
        ("key", Arc::new(Int32Array::from(vec![4, 3, 2, 1]))),
        ("text", Arc::new(StringArray::from_iter_values(texts))),
    ]);
    let folder = Folder::with_input(&stream(&[0, 1, 2, 3].map(|row| input.slice(row, 1))));
    assert_sorts(&folder, "--by key --memory 128MiB", &input, std::cmp::Reverse);
}
