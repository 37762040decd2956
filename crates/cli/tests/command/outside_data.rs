//! Files written by other programs, from the folder that `FOREBAY_TEST_DATA` names.

use std::{
    env,
    fs::{self, File},
    path::PathBuf,
};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::FileReader;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::run::{Folder, assert_round_trip};

/// Checks that each of the `count` files in `folder` comes back as `open` reads it.
fn assert_all_come_back<R: RecordBatchReader>(folder: &str, count: usize, open: fn(File) -> R) {
    let data = PathBuf::from(env::var_os("FOREBAY_TEST_DATA").expect("FOREBAY_TEST_DATA is set"));
    let paths: Vec<_> =
        fs::read_dir(data.join(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), count);
    for path in paths {
        println!("{}", path.display());
        let reader = open(File::open(&path).unwrap());
        let mut expected = vec![RecordBatch::new_empty(reader.schema())];
        expected.extend(reader.map(Result::unwrap));
        assert_round_trip(&fs::read(&path).unwrap(), &expected);
    }
}

#[test]
#[ignore = "needs FOREBAY_TEST_DATA"]
fn every_arrow_type_comes_back() {
    assert_all_come_back("arrow-gold", 32, |file| FileReader::try_new(file, None).unwrap());
}

#[test]
#[ignore = "needs FOREBAY_TEST_DATA"]
fn real_flights_and_weather_come_back() {
    assert_all_come_back("nycflights13", 2, |file| {
        let builder = ParquetRecordBatchReaderBuilder::try_new(file).unwrap();
        let schema = builder.schema().clone();
        // The reader's own schema lacks the file's metadata.
        let with_metadata = schema.clone();
        let batches =
            builder.build().unwrap().map(move |batch| batch?.with_schema(with_metadata.clone()));
        arrow_array::RecordBatchIterator::new(batches, schema)
    });
}

/// The `parquet` crate refuses it by itself. Its statistics give 1552 as both the least value and the greatest.
#[test]
#[ignore = "needs FOREBAY_TEST_DATA"]
fn a_file_from_dremio_with_a_dictionary_offset_of_zero_is_read() {
    let data = PathBuf::from(env::var_os("FOREBAY_TEST_DATA").expect("FOREBAY_TEST_DATA is set"));
    let bytes = fs::read(data.join("parquet/dict-page-offset-zero.parquet")).unwrap();
    assert_eq!(
        Folder::with_input(&bytes).csv("input"),
        format!("l_partkey\n{}", "1552\n".repeat(39))
    );
}
