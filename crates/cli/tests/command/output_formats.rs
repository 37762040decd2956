//! The output's format follows its extension.

use std::{
    fs::{self, File},
    path::Path,
    sync::Arc,
};

use arrow_array::{
    Array, ArrayRef, Date32Array, Date64Array, DictionaryArray, Int8Array, Int32Array,
    IntervalMonthDayNanoArray, ListArray, RecordBatch, StringArray, TimestampMillisecondArray,
    TimestampSecondArray, UnionArray,
    cast::AsArray,
    types::{Int8Type, Int32Type, IntervalMonthDayNano},
};
use arrow_buffer::OffsetBuffer;
use arrow_ipc::reader::FileReader;
use arrow_schema::{DataType, Field, Schema};
use arrow_select::concat::concat_batches;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::{
    run::{Folder, assert_stream_holds, error_line},
    tables::{orders, parquet, stream, table, wide_rows},
};

fn read_parquet(path: &Path) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    let schema = builder.schema().clone();
    let batches: Vec<_> = builder.build().unwrap().map(Result::unwrap).collect();
    concat_batches(&schema, &batches).unwrap()
}

fn read_arrow_file(path: &Path) -> RecordBatch {
    let reader = FileReader::try_new(File::open(path).unwrap(), None).unwrap();
    let schema = reader.schema();
    let batches: Vec<_> = reader.map(Result::unwrap).collect();
    concat_batches(&schema, &batches).unwrap()
}

/// A folder `parts`, with a file for each batch.
fn parts(batches: &[RecordBatch]) -> Folder {
    let folder = Folder::with_input(b"");
    fs::create_dir(folder.path("parts")).unwrap();
    for (number, batch) in batches.iter().enumerate() {
        let bytes = stream(std::slice::from_ref(batch));
        fs::write(folder.path(&format!("parts/{number}")), bytes).unwrap();
    }
    folder
}

/// A dictionary with narrow keys, in which each word is used once.
fn words(words: impl IntoIterator<Item = impl ToString>) -> ArrayRef {
    let values = StringArray::from_iter_values(words.into_iter().map(|word| word.to_string()));
    let keys = Int8Array::from_iter_values((0..values.len()).map(|key| key as i8));
    Arc::new(DictionaryArray::new(keys, Arc::new(values)))
}

fn ordered(column: ArrayRef) -> RecordBatch {
    let field = Field::new("level", column.data_type().clone(), true).with_dict_is_ordered(true);
    RecordBatch::try_new(Schema::new(vec![field]).into(), vec![column]).unwrap()
}

#[test]
fn each_extension_gives_its_format() {
    for input in [orders(3000), orders(0)] {
        let folder = Folder::with_input(&stream(std::slice::from_ref(&input)));
        for name in ["out.parquet", "OUT.PARQUET", "out.pq"] {
            folder.succeeds(&format!("input --output {name}"));
            assert_eq!(read_parquet(&folder.path(name)), input);
        }
        for name in ["out.arrow", "out.feather"] {
            folder.succeeds(&format!("input --output {name}"));
            assert_eq!(read_arrow_file(&folder.path(name)), input);
        }
        for name in ["out.arrows", "out.bin", "parquet"] {
            folder.succeeds(&format!("input --output {name}"));
            assert_stream_holds(&folder.path(name), std::slice::from_ref(&input));
        }
    }
}

#[test]
fn a_parquet_file_sorted_in_place_stays_parquet() {
    let numbers = |all: Vec<i32>| table([("a", Arc::new(Int32Array::from(all)))]);
    let folder = Folder::with_input(b"");
    let bytes = parquet(&numbers(vec![3, 1, 2]), Default::default());
    fs::write(folder.path("c.parquet"), bytes).unwrap();
    let run = folder.command("sort", "c.parquet --by a --output c.parquet").output().unwrap();
    assert!(run.status.success(), "{run:?}");
    assert_eq!(read_parquet(&folder.path("c.parquet")), numbers(vec![1, 2, 3]));
    assert_eq!(folder.names(), ["c.parquet", "input"]);
}

#[test]
fn a_dash_sends_the_rows_to_standard_output_and_the_report_to_standard_error() {
    let input = [orders(500)];
    for (subcommand, flags) in [("scan", ""), ("sort", " --by id")] {
        let folder = Folder::with_input(&stream(&input));
        let arguments = format!("input --output - --json{flags}");
        let run = folder.command(subcommand, &arguments).output().unwrap();
        assert!(run.status.success(), "{run:?}");
        assert_eq!(folder.names(), ["input"]);

        let report: serde_json::Value = serde_json::from_slice(&run.stderr).unwrap();
        assert_eq!(report["rows"], 500);
        assert_eq!(run.stdout.last_chunk(), Some(b"\xff\xff\xff\xff\0\0\0\0"));
        fs::write(folder.path("piped"), run.stdout).unwrap();
        assert_stream_holds(&folder.path("piped"), &input);
    }
}

#[test]
fn an_arrow_file_gets_one_dictionary_for_batches_that_had_their_own() {
    let batch = |all: [&str; 2]| {
        let item = Field::new_list_field(words(all).data_type().clone(), true);
        let lists =
            ListArray::new(item.into(), OffsetBuffer::from_lengths([0, 2]), words(all), None);
        table([("word", words(all)), ("words", Arc::new(lists))])
    };
    let batches = [batch(["ash", "birch"]), batch(["cedar", "ash"])];
    let folder = parts(&batches);
    folder.succeeds("parts --output out.arrow");
    let expected = concat_batches(batches[0].schema_ref(), &batches).unwrap();
    assert_eq!(read_arrow_file(&folder.path("out.arrow")), expected);
}

#[test]
fn values_that_outgrow_their_keys_are_refused_by_an_arrow_file_and_kept_by_parquet() {
    let folder = parts(&[0..100, 100..200].map(|range| table([("word", words(range))])));
    let message = folder.fails("parts --output out.arrow");
    assert!(message.contains("column \"word\"") && message.contains(".arrows"), "{message}");

    folder.succeeds("parts --output out.parquet");
    let expected: Vec<_> = (0..200).map(|number| number.to_string()).collect();
    let expected: DictionaryArray<Int32Type> = expected.iter().map(String::as_str).collect();
    assert_eq!(read_parquet(&folder.path("out.parquet")), table([("word", Arc::new(expected))]));
}

#[test]
fn an_ordered_dictionary_keeps_its_order_or_is_refused() {
    let levels = || words(["low", "medium", "high"]);
    let folder = parts(&[ordered(levels()), ordered(levels())]);
    folder.succeeds("parts --output out.arrow");
    let reader = FileReader::try_new(File::open(folder.path("out.arrow")).unwrap(), None).unwrap();
    assert_eq!(reader.schema().field(0).dict_is_ordered(), Some(true));
    for batch in reader.map(Result::unwrap) {
        let values = batch.column(0).as_dictionary::<Int8Type>().values();
        assert_eq!(values, levels().as_dictionary::<Int8Type>().values());
    }
    let message = folder.fails("parts --output out.parquet");
    assert!(message.contains("column \"level\"") && message.contains("order"), "{message}");

    let folder = parts(&[ordered(words(["low", "high"])), ordered(levels())]);
    let message = folder.fails("parts --output out.arrow");
    assert!(message.contains("column \"level\"") && message.contains("order"), "{message}");
}

#[test]
fn seconds_and_long_dates_get_types_that_every_parquet_reader_knows() {
    let input = table([
        ("at", Arc::new(TimestampSecondArray::from(vec![Some(7), None]))),
        ("day", Arc::new(Date64Array::from(vec![Some(2 * 86_400_000), None]))),
    ]);
    let folder = Folder::with_input(&stream(&[input]));
    folder.succeeds("input --output out.parquet");
    let expected = table([
        ("at", Arc::new(TimestampMillisecondArray::from(vec![Some(7000), None]))),
        ("day", Arc::new(Date32Array::from(vec![Some(2), None]))),
    ]);
    assert_eq!(read_parquet(&folder.path("out.parquet")), expected);
}

#[test]
fn a_column_that_parquet_cannot_hold_is_named_and_the_existing_file_is_kept() {
    let members =
        [(0, Arc::new(Field::new("number", DataType::Int32, true)))].into_iter().collect();
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![1]));
    let union = UnionArray::try_new(members, vec![0].into(), None, vec![numbers]).unwrap();
    let columns: [ArrayRef; 4] = [
        Arc::new(union),
        Arc::new(IntervalMonthDayNanoArray::from(vec![IntervalMonthDayNano::new(1, 1, 1)])),
        Arc::new(TimestampSecondArray::from(vec![i64::MAX])),
        Arc::new(Date64Array::from(vec![1])),
    ];
    for column in columns {
        let folder = Folder::with_input(&stream(&[table([("odd", column)])]));
        fs::write(folder.path("out.parquet"), "precious").unwrap();
        let message = error_line(folder.scan("input --output out.parquet").output().unwrap());
        assert!(message.contains("column \"odd\"") && message.contains(".arrow"), "{message}");
        assert_eq!(fs::read(folder.path("out.parquet")).unwrap(), b"precious");
    }
}

/// The peak resident size of a sort into a named pipe, taken while it is blocked on its last MiB.
#[cfg(target_os = "linux")]
fn peak_of_sort(folder: &Folder, output: &str, bytes_to_read: u64) -> u64 {
    use std::{io, io::Read, process::Command, process::Stdio};

    assert!(Command::new("mkfifo").arg(folder.path(output)).status().unwrap().success());
    let arguments = format!("input --by text --memory 4MiB --output {output}");
    let mut sort = folder.command("sort", &arguments).stdout(Stdio::null()).spawn().unwrap();
    let mut pipe = File::open(folder.path(output)).unwrap();
    io::copy(&mut pipe.by_ref().take(bytes_to_read), &mut io::sink()).unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", sort.id())).unwrap();
    io::copy(&mut pipe, &mut io::sink()).unwrap();
    assert!(sort.wait().unwrap().success());

    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

#[test]
#[cfg(target_os = "linux")]
fn a_parquet_row_group_is_not_held_in_memory() {
    const MIB: u64 = 1 << 20;
    // 46 MiB, which do not compress.
    let folder = Folder::with_input(&stream(&[wide_rows(16_000)]));
    let as_stream = peak_of_sort(&folder, "out.arrows", 44 * MIB);
    let as_parquet = peak_of_sort(&folder, "out.parquet", 44 * MIB);
    assert!(as_parquet < as_stream + 16 * MIB, "{as_parquet} against {as_stream} bytes");
}
