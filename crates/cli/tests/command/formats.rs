//! Every format and codec comes back with its schema, metadata and values.

use arrow_ipc::{CompressionType, MetadataVersion, writer::IpcWriteOptions};
use parquet::{
    basic::{Compression, Encoding},
    file::properties::{WriterProperties, WriterVersion},
};

use crate::{
    run::{Folder, assert_round_trip, assert_stream_holds},
    tables::{compressed, ipc_file, orders, parquet, stream_with},
};

pub const IPC_CODECS: [Option<CompressionType>; 3] =
    [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)];

#[test]
fn parquet_is_read_with_every_codec() {
    let table = [orders(2500)];
    for codec in [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
        Compression::ZSTD(Default::default()),
    ] {
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_max_row_group_row_count(Some(1100));
        assert_round_trip(&parquet(&table[0], properties.build()), &table);
    }
}

#[test]
fn parquet_delta_strings_are_read_from_both_page_versions() {
    let table = [orders(2500)];
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        for encoding in [Encoding::DELTA_BYTE_ARRAY, Encoding::DELTA_LENGTH_BYTE_ARRAY] {
            let properties = WriterProperties::builder()
                .set_writer_version(version)
                .set_dictionary_enabled(false)
                .set_column_encoding("note".into(), encoding);
            assert_round_trip(&parquet(&table[0], properties.build()), &table);
        }
    }
}

#[test]
fn ipc_streams_are_read_with_every_codec() {
    let table = [orders(700), orders(0), orders(300)];
    for codec in IPC_CODECS {
        assert_round_trip(&stream_with(&table, compressed(codec)), &table);
    }
}

#[test]
fn ipc_files_are_read_with_every_codec() {
    let table = [orders(1000)];
    for codec in IPC_CODECS {
        assert_round_trip(&ipc_file(&table[0], compressed(codec)), &table);
    }
}

#[test]
fn legacy_ipc_without_continuation_markers_is_read() {
    let table = [orders(100)];
    let legacy = IpcWriteOptions::try_new(8, true, MetadataVersion::V4).unwrap();
    assert_round_trip(&stream_with(&table, legacy.clone()), &table);
    assert_round_trip(&ipc_file(&table[0], legacy), &table);
}

#[test]
fn a_misleading_extension_is_ignored() {
    let table = [orders(10)];
    let folder = Folder::with_input(&parquet(&table[0], Default::default()));
    std::fs::rename(folder.path("input"), folder.path("orders.arrow")).unwrap();
    folder.succeeds("orders.arrow --output out");
    assert_stream_holds(&folder.path("out"), &table);
}
