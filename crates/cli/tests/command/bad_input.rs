//! Bad files and settings give one line that names the cause.

use std::sync::Arc;

use arrow_array::StringArray;
use arrow_ipc::CompressionType;
use parquet::{
    basic::{Compression, Encoding},
    file::properties::{WriterProperties, WriterVersion},
};

use crate::{
    run::{Folder, assert_refused, error_line},
    tables::{compressed, ipc_file, orders, parquet, stream, stream_with, table},
};

/// `bytes` with the first `old` after `start` replaced by `new`.
fn replaced(bytes: &[u8], start: usize, old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = start + bytes[start..].windows(old.len()).position(|window| window == old).unwrap();
    [&bytes[..at], new, &bytes[at + old.len()..]].concat()
}

fn greetings(rows: usize) -> arrow_array::RecordBatch {
    table([("greeting", Arc::new(StringArray::from(vec!["hello there"; rows])))])
}

#[test]
fn a_missing_file_is_named() {
    let message = Folder::with_input(b"").fails("absent.parquet");
    assert!(message.contains("absent.parquet: No such file"), "{message}");
}

#[test]
fn foreign_content_is_refused() {
    let mut noise = [0; 4096];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    assert_refused(b"", "empty");
    assert_refused(b"id,name\n1,Ada\n", "not a Parquet or Arrow IPC file");
    assert_refused(&noise, "not a Parquet or Arrow IPC file");
    assert_refused(&[0; 4096], "not a Parquet or Arrow IPC file");
    assert_refused(b"\x1f\x8b\x08\0\0\0\0\0\0\x03", "gzip");
}

#[test]
fn a_stream_cut_anywhere_is_refused() {
    let bytes = stream(&[greetings(2), greetings(3)]);
    // Messages start at multiples of eight, so every boundary between two is among the cuts.
    for length in (1..bytes.len()).filter(|length| matches!(length % 8, 0 | 3)) {
        assert_refused(&bytes[..length], "truncated");
    }
}

#[test]
fn files_cut_before_their_footer_ends_are_refused() {
    for bytes in
        [parquet(&orders(50), Default::default()), ipc_file(&orders(50), Default::default())]
    {
        for length in [4, 6, 8, 11, bytes.len() / 2, bytes.len() - 1] {
            assert_refused(&bytes[..length], "truncated");
        }
    }
}

#[test]
fn joined_streams_are_not_read_as_the_first_alone() {
    assert_refused(&stream(&[orders(5)]).repeat(2), "several were joined");
}

#[test]
fn invalid_text_is_refused() {
    let table = [greetings(1)];
    for bytes in [stream(&table), parquet(&table[0], Default::default())] {
        assert_refused(&replaced(&bytes, 0, b"hello", b"he\xffl\xff"), "damaged");
    }
}

#[test]
fn a_compressed_buffer_that_claims_terabytes_is_refused() {
    for (codec, magic) in [
        (CompressionType::LZ4_FRAME, b"\x04\x22\x4d\x18"),
        (CompressionType::ZSTD, b"\x28\xb5\x2f\xfd"),
    ] {
        let claim = |length: u64| [&length.to_le_bytes()[..], magic].concat();
        let bytes = stream_with(&[greetings(1000)], compressed(Some(codec)));
        let bytes = replaced(&bytes, 0, &claim(11_000), &claim(1 << 45));
        assert_refused(&bytes, "does not unpack");
    }
}

#[test]
fn a_parquet_footer_that_claims_billions_of_row_groups_is_refused() {
    let bytes = parquet(&greetings(3), Default::default());
    let (body, tail) = bytes.split_last_chunk::<8>().unwrap();
    let length = u32::from_le_bytes(*tail.first_chunk().unwrap());
    // Three rows, then a list of one row group.
    let body = replaced(
        body,
        body.len() - length as usize,
        b"\x16\x06\x19\x1c",
        b"\x16\x06\x19\xfc\xff\xff\xff\xff\x07",
    );
    assert_refused(
        &[&body[..], &(length + 5).to_le_bytes(), b"PAR1"].concat(),
        "footer is damaged",
    );
}

#[test]
fn a_parquet_page_that_claims_trillions_of_strings_is_refused() {
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_LENGTH_BYTE_ARRAY);
    let bytes = parquet(&greetings(3), properties.build());
    // Blocks of 128 values in four parts, then the count.
    let at = bytes.windows(4).position(|window| window == b"\x80\x01\x04\x03").unwrap() + 3;
    let bytes = [&bytes[..at], b"\xff\xff\xff\xff\xff\x7f", &bytes[at + 6..]].concat();
    assert_refused(&bytes, "string lengths");
}

/// Without a checksum, damage may leave a valid file. Nothing else may come of it but an error.
#[test]
fn random_damage_never_crashes_the_command() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);

    let table = [orders(40)];
    let second_version = WriterProperties::builder()
        .set_writer_version(WriterVersion::PARQUET_2_0)
        .set_dictionary_enabled(false);
    for whole in [
        stream(&table),
        ipc_file(&table[0], compressed(Some(CompressionType::ZSTD))),
        parquet(
            &table[0],
            WriterProperties::builder().set_compression(Compression::SNAPPY).build(),
        ),
        parquet(&table[0], second_version.build()),
    ] {
        for _ in 0..100 {
            let mut bytes = whole.clone();
            let at = random.usize(..bytes.len() - 4);
            let length = random.usize(1..=4);
            random.fill(&mut bytes[at..at + length]);
            let run = Folder::with_input(&bytes).scan("input --output out").output().unwrap();
            assert!(run.status.success() || error_line(run).contains("input: "));
        }
    }
}

#[test]
fn a_budget_under_the_minimum_is_refused() {
    let message =
        Folder::with_input(&stream(&[orders(5)])).fails("input --memory 1KiB --output out");
    assert!(message.contains("minimum"), "{message}");
}

#[test]
fn a_value_larger_than_the_budget_is_refused() {
    let table = [table([("text", Arc::new(StringArray::from(vec!["x".repeat(6 << 20)])))])];
    let message = Folder::with_input(&stream(&table))
        .fails("input --memory 4MiB --layout plain --output out");
    assert!(message.contains("could not cache input: "), "{message}");
}

#[test]
fn every_spill_folder_must_be_writable() {
    let folder = Folder::with_input(&stream(&[orders(5)]));
    let message = folder.fails("input --spill-dir . --spill-dir input/spill");
    assert!(message.contains("input/spill"), "{message}");
}

#[test]
fn malformed_options_are_usage_errors() {
    let folder = Folder::with_input(&stream(&[orders(5)]));
    for (option, value) in [("--memory", "lots"), ("--passes", "0"), ("--layout", "tiny")] {
        let run = folder.scan(&format!("input {option} {value}")).output().unwrap();
        assert_eq!(run.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&run.stderr).contains(option), "{run:?}");
    }
}

#[test]
fn running_out_of_file_descriptors_gives_the_systems_reason() {
    // The last two are large enough to be read a window at a time, which takes a descriptor more.
    let large = [crate::tables::wide_rows(1500)];
    for bytes in [
        parquet(&orders(100), Default::default()),
        stream(&large),
        stream_with(&large, compressed(Some(CompressionType::ZSTD))),
    ] {
        let folder = Folder::with_input(&bytes);
        let scan_within = |limit| {
            let script = format!("ulimit -n {limit}; exec \"$0\" scan input --output out.parquet");
            let mut shell = std::process::Command::new("sh");
            shell.args(["-c", &script, env!("CARGO_BIN_EXE_forebay")]);
            shell.current_dir(folder.path(".")).env("TMPDIR", folder.path(".")).output().unwrap()
        };
        // Below four the program cannot be loaded.
        let failures = (4..64).map(scan_within).take_while(|run| !run.status.success());
        let messages: Vec<_> = failures.map(error_line).collect();
        assert!(messages.iter().any(|it| it.contains("could not read input")), "{messages:?}");
        for message in messages {
            assert!(message.contains("Too many open files"), "{message}");
            assert!(!message.contains("damaged"), "{message}");
        }
    }
}
